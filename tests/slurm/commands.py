"""Asking the test cluster."""

import re
import subprocess

SLURM = ("cluster=slurm", "cluster.cpus=1", "cluster.minutes=30", "save_seconds=0")


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def accounted(job, field):
    return slurm("sacct", "-n", "-X", "-P", f"--jobs={job}", f"--format={field}").split("\n")


def job_number(output):
    (number,) = re.findall(r"as SLURM job (\d+)", output)
    return number


def unbroken(lab, tmp_path, *overrides):
    local = lab.at(tmp_path / "local")
    assert local.run(*overrides) == 0
    return local
