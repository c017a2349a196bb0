"""What an unfinished run says of itself: who has it, and why it failed."""

import getpass
import os
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil
from pydantic import TypeAdapter, ValidationError

from icl_lab.files import read_json, write_json

T = TypeVar("T")

STATE = "state.json"
FAILURE = "failure.json"
LOG = "log.txt"


class SlurmJob(NamedTuple):
    id: str
    clusters: str | None  # as given to sbatch; None is the local one
    log: Path


@dataclass(frozen=True)
class State:
    digest: str  # names the parts that count
    log: str
    items: int
    started: bool
    user: str
    host: str
    pid: int
    born: float  # the process's start time, since a pid is used again
    slurm_job: str | None  # set for the jobs that a sweep submits
    slurm_clusters: str | None = None

    @staticmethod
    def here(digest: str, folder: Path, items: int, started: bool, slurm: SlurmJob | None = None) -> "State":
        process = (getpass.getuser(), socket.gethostname(), os.getpid(), psutil.Process().create_time())
        job, clusters, log = slurm or (None, None, folder / LOG)
        return State(digest, str(log), items, started, *process, job, clusters)

    def write(self, folder: Path) -> None:
        write_json(folder / STATE, asdict(self), lasting=False)

    @staticmethod
    def read(folder: Path) -> "State | None":
        return _valid(State, folder / STATE)

    def process_is_gone(self) -> bool:
        """Known only on the process's own host."""
        if self.host != socket.gethostname():
            return False
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.born) > 5 or process.status() == psutil.STATUS_ZOMBIE
        except (psutil.NoSuchProcess, ValueError):
            return True


def write_failure(folder: Path, cause: str, log: Path) -> None:
    write_json(folder / FAILURE, {"cause": cause, "log": str(log)})


def read_failure(folder: Path) -> tuple[str, str] | None:
    saved = _valid(dict[str, str], folder / FAILURE)
    return (saved.get("cause", "It failed."), saved.get("log", "")) if saved else None


def _valid(kind: type[T], path: Path) -> T | None:
    """A damaged working file counts as none: repeating the command writes it again."""
    with suppress(ValidationError):
        return TypeAdapter(kind).validate_python(read_json(path))
    return None


def clear_failure(folder: Path) -> None:
    (folder / FAILURE).unlink(missing_ok=True)
