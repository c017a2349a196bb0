"""A Hydra callback that writes what it hears into a file, from whichever process it is in."""

import os
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback


def listening(path):
    return f"+hydra.callbacks.mine={{_target_:tests.callbacks.Listener,path:'{path}'}}"


class Listener(Callback):
    def __init__(self, path):
        self.path, self.jobs = Path(path), 0
        for event in ("run_start", "run_end", "multirun_start", "multirun_end"):
            setattr(self, f"on_{event}", lambda *_, event=event, **__: self.note(event))

    def note(self, *words):
        with self.path.open("a") as file:
            print(*words, file=file)

    def on_job_start(self, config, **_):
        self.jobs += 1
        self.note("job", self.jobs, f"seed={config.seed}", f"MINE={os.environ.get('MINE')}")

    def on_job_end(self, config, job_return, **_):
        whole = Path(HydraConfig.get().runtime.output_dir, "results.parquet").exists()
        self.note(job_return.status.name, whole)
