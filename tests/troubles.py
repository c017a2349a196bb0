"""`method=icl` with trouble on cue. It keeps the name, so its runs are the same runs.

Files in the folder that $TROUBLE names steer it, and reach other processes and SLURM jobs.
"""

import os
import signal
import time
from pathlib import Path

from icl_lab.methods.in_context import InContext

TROUBLED = "method._target_=tests.troubles.Troubled"


class Troubled(InContext):
    __module__ = InContext.__module__

    def answer(self, model, encoder, prompts, batches, scoring):
        folder, rank = Path(os.environ["TROUBLE"]), os.environ.get("RANK", "0")
        for number, answers in enumerate(super().answer(model, encoder, prompts, batches, scoring)):
            if number == 2:
                if (folder / f"fail-{rank}").exists():
                    raise ZeroDivisionError("trouble on cue")
                if (folder / f"crash-on-{len(prompts[0].demo_ids)}-shots").exists():
                    os.kill(os.getpid(), signal.SIGKILL)
                if (folder / f"fail-on-{len(prompts[0].demo_ids)}-shots").exists():
                    raise RuntimeError("CUDA error: on cue")
                while (folder / "hold").exists():
                    (folder / "held").touch()
                    time.sleep(0.1)
            with (folder / "scored").open("a") as file:
                file.writelines(f"{rank} {prompts[item].item_id}\n" for item in batches[number].items)
            yield answers


def scored(folder):
    """(rank, item) for every time an item was scored."""
    return [tuple(map(int, line.split())) for line in (folder / "scored").read_text().splitlines()]
