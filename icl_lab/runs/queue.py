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
    "PREEMPTED": "It was preempted and not requeued.",
    "FAILED": "It was killed, or crashed.",
}


def queued(users: Collection[str], clusters: str | None = None) -> dict[str, str] | None:
    """The state of each job still in the queue; None if SLURM cannot be asked."""
    options = ("--noheader", "--array", "--all", "--format=%i|%T", f"--user={','.join(users)}")
    return ask(clusters, "squeue", *options)


def endings(jobs: Collection[str], clusters: str | None = None) -> dict[str, str]:
    """How jobs ended, as far as the site keeps accounts."""
    options = ("-n", "-X", "-P", "--format=JobID,State", f"--jobs={','.join(jobs)}")
    states = ask(clusters, "sacct", *options) or {}
    return {job: ENDINGS[state] for job, state in states.items() if state in ENDINGS}


def ask(clusters: str | None, *command: str) -> dict[str, str] | None:
    """Without the user's own defaults, such as SQUEUE_PARTITION, which would hide live jobs."""
    filters = ("SQUEUE_", "SACCT_", "SCANCEL_", "SLURM_CLUSTERS")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    command += (f"--clusters={clusters}",) if clusters else ()
    try:
        answer = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60, env=plain)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = (line.strip().partition("|") for line in answer.splitlines())
    return {job: state.partition(" ")[0] for job, _, state in lines}  # as in "CANCELLED by 1000"
