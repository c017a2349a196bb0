"""With this folder on PYTHONPATH, a process pretends to have the GPUs that CUDA_VISIBLE_DEVICES lists."""

import os
import runpy
from pathlib import Path

if visible := os.environ.get("CUDA_VISIBLE_DEVICES", "").replace("NoDevFiles", ""):
    pretend = runpy.run_path(str(Path(__file__).parents[1] / "pretend.py"))
    pretence = pretend["pretend_gpus"](len(visible.split(",")))
    pretence.__enter__()
