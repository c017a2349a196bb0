"""Where each cell stands, from its folder and from whether its process or SLURM job still exists."""

import socket
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from icl_lab.runs import queue
from icl_lab.runs.format import REDO
from icl_lab.runs.state import State, read_failure
from icl_lab.runs.store import RunStore

Stage = Literal["done", "running", "waiting", "failed"]
STAGES: tuple[Stage, ...] = ("done", "running", "waiting", "failed")


@dataclass(frozen=True)
class Status:
    folder: Path
    stage: Stage
    detail: str = ""
    log: str | None = None
    job: str | None = None  # the SLURM job in the queue that has it

    @property
    def in_queue(self) -> bool:
        return self.job is not None

    def __str__(self) -> str:
        head = f"{self.stage:<8} {self.folder.name}"
        if self.stage != "failed":
            return f"{head}  {self.detail}".rstrip()
        lines = [head, *self.detail.splitlines(), *([f"log: {self.log}"] if self.log else [])]
        return "\n         ".join(lines)


def survey(folders: Sequence[Path]) -> list[Status]:
    # States first, the queue second, results last: a job that ends meanwhile is not taken for dead.
    states = {folder: State.read(folder) for folder in folders if not RunStore(folder).is_done()}
    sent = [state for state in states.values() if state and state.slurm_job]
    answers = {}
    for clusters in {state.slurm_clusters for state in sent}:
        jobs = {str(state.slurm_job): state.user for state in sent if state.slurm_clusters == clusters}
        queued = queue.queued(set(jobs.values()), clusters)
        gone = set() if queued is None else jobs.keys() - queued.keys()
        answers[clusters] = queued, queue.endings(gone, clusters) if gone else {}
    return [
        _status(folder, state, *answers.get(state.slurm_clusters if state else None, ({}, {})))
        for folder, state in ((folder, states.get(folder)) for folder in folders)
    ]


def tally(statuses: Sequence[Status]) -> str:
    counts = Counter(status.stage for status in statuses)
    return ", ".join(f"{counts[stage]} {stage}" for stage in STAGES if counts[stage])


def _status(
    folder: Path, state: State | None, queued: dict[str, str] | None, endings: dict[str, str]
) -> Status:
    process_is_gone = state is not None and state.process_is_gone()
    store = RunStore(folder)
    if store.is_done() and store.is_damaged():
        return Status(folder, "failed", "Its results are damaged. Repeat its command.")
    if store.is_done():
        return Status(folder, "done")
    if failure := read_failure(folder):
        return Status(folder, "failed", *failure)
    if state is None:
        return Status(folder, "failed", "It has no results and no job. Repeat its command.")

    progress = f"{len(store.parts(state.digest).item_ids(quiet=True))}/{state.items} items"
    as_recorded: Stage = "running" if state.started else "waiting"
    how = " without force=true" if (folder / REDO).exists() else ""
    resume = f"{progress} are saved; repeat the command{how} to go on."
    if (job := state.slurm_job) is None:
        if process_is_gone:
            cause = "Its process was stopped." if state.started else "The launcher stopped before its turn."
            return Status(folder, "failed", f"{cause} {resume}", state.log if state.started else None)
        detail = f"{progress}, process {state.pid} on {state.host}"
        if state.host != socket.gethostname():
            detail += (
                f" (last heard of {_minutes_idle(folder):.0f} min ago; only that host can tell if it lives)"
            )
        return Status(folder, as_recorded, detail)
    if queued is None:
        return Status(folder, as_recorded, f"{progress}, job {job} (squeue gave no answer)", job=job)
    if job in queued:
        stage: Stage = as_recorded if queued[job] in queue.ACTIVE else "waiting"  # a job may have many cells
        return Status(folder, stage, f"{progress}, job {job}", job=job)
    cause = " ".join(filter(None, [f"SLURM job {job} ended early.", endings.get(job), resume]))
    return Status(folder, "failed", cause, state.log)


def _minutes_idle(folder: Path) -> float:
    """Saving a file touches the folder that holds it."""
    return (time.time() - max(path.stat().st_mtime for path in (folder, *folder.glob("parts/*")))) / 60
