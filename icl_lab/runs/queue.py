"""Asking SLURM about jobs."""

import subprocess
from collections.abc import Collection

ACTIVE = {"RUNNING", "COMPLETING"}
ENDINGS = {
    "CANCELLED": "It was cancelled.",
    "TIMEOUT": "It ran out of time: raise cluster.minutes.",
    "OUT_OF_MEMORY": "It ran out of memory: raise cluster.memory_gb.",
    "NODE_FAIL": "Its node failed.",
    "PREEMPTED": "It was preempted and not requeued.",
    "FAILED": "It was killed, or crashed.",
}


def queued(users: Collection[str]) -> dict[str, str] | None:
    """The state of each job still in the queue; None if SLURM cannot be asked."""
    return _ask("squeue", "--noheader", "--array", "--all", "--format=%i|%T", f"--user={','.join(users)}")


def endings(jobs: Collection[str]) -> dict[str, str]:
    """How jobs ended, as far as the site keeps accounts."""
    states = _ask("sacct", "-n", "-X", "-P", "--format=JobID,State", f"--jobs={','.join(jobs)}") or {}
    return {job: ENDINGS[state] for job, state in states.items() if state in ENDINGS}


def _ask(*command: str) -> dict[str, str] | None:
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    lines = (line.strip().partition("|") for line in answer.splitlines())
    return {job: state.partition(" ")[0] for job, _, state in lines}  # as in "CANCELLED by 1000"
