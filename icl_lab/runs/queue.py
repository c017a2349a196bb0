"""Asking SLURM about jobs."""

import os
import subprocess
from collections.abc import Collection

ACTIVE = {"RUNNING", "COMPLETING"}
ENDINGS = {
    "CANCELLED": "It was cancelled.",
    "TIMEOUT": "It ran out of time: raise cluster.minutes.",
    "OUT_OF_MEMORY": "It ran out of memory: raise cluster.memory_gb.",
    "NODE_FAIL": "Its node failed.",
    "PREEMPTED": "It was preempted, and the site cancels such jobs (PreemptMode=CANCEL).",
    "FAILED": "It was killed, or crashed.",
}


def queued(users: Collection[str], clusters: str | None = None) -> dict[str, str] | None:
    """The state of each job still in the queue; None if SLURM cannot be asked."""
    options = ("--noheader", "--array", "--all", "--format=%i|%T", f"--user={','.join(users)}")
    return ask(clusters, "squeue", *options)


def endings(jobs: Collection[str], clusters: str | None = None) -> dict[str, str]:
    """How jobs ended. The controller knows that for some minutes, and the accounts if the site keeps any."""
    listed = f"--jobs={','.join(jobs)}"
    recent = ask(clusters, "squeue", "--noheader", "--array", "--states=all", "--format=%i|%T", listed)
    accounted = ask(clusters, "sacct", "-n", "-X", "-P", "--format=JobID,State", listed)
    states = (accounted or {}) | (recent or {})
    return {job: ENDINGS[state] for job, state in states.items() if state in ENDINGS}


def ask(clusters: str | None, *command: str) -> dict[str, str] | None:
    """The answer of a command that prints `name|state` lines; None if it fails."""
    if (answer := output_of(clusters, *command)) is None:
        return None
    lines = (line.strip().partition("|") for line in answer.splitlines())
    return {job: state.partition(" ")[0] for job, _, state in lines}  # as in "CANCELLED by 1000"


def output_of(clusters: str | None, *command: str) -> str | None:
    """Run without the user's own defaults, such as SQUEUE_PARTITION, which would hide live jobs."""
    filters = ("SQUEUE_", "SACCT_", "SCANCEL_", "SLURM_CLUSTERS")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    command += (f"--clusters={clusters}",) if clusters else ()
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60, env=plain)
    except (OSError, subprocess.SubprocessError):
        return None
