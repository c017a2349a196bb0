"""Whole commands, from the launch to the last line, beside the same commands in the first release."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import tables
from icl_lab.errors import UserError

ROOT = Path(__file__).parents[1]
RELEASE = "27b15c6"
ARMS = "cipher=bijective,nonbijective"
FINISHED = ("-m", ARMS, "shuffle=0.1,0.3,0.6", "limit=2", "shots=2")
REPORTED_RUNS, REPORTED_ITEMS = 1152, 200


@dataclass(frozen=True)
class Launcher:
    """Of one version of the code."""

    code: Path
    out: Path
    data_dir: str | None

    def __call__(self, *words: str, fails: bool = False) -> float:
        """The seconds that a sweep takes."""
        data = [f"data_dir='{Path(self.data_dir).absolute()}'"] if self.data_dir else []
        return self.command(*words, "~site", f"output_dir='{self.out}'", *data, fails=fails)

    def command(self, *words: str, fails: bool = False) -> float:
        environment = os.environ | {"PYTHONPATH": str(self.code)}
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "launch.py", *words],
            cwd=self.code,
            env=environment,
            capture_output=True,
            text=True,
        )
        if bool(done.returncode) != fails:
            raise UserError(f"launch.py {' '.join(words)} in {self.code} ended with:\n{done.stderr[-2000:]}")
        return time.perf_counter() - start


def _dropping(launch: Launcher, shots: int, items: int) -> float:
    words = ("dataset=sst2", "overflow=drop", "model.max_length=2048", "dry_run=true")
    return launch(*words, f"shots={shots}", f"limit={items}")


def _repeat(launch: Launcher) -> float:
    launch(*FINISHED)
    return launch(*FINISHED)


def _report(launch: Launcher, *words: str) -> float:
    rng = np.random.default_rng(0)
    for number, settings in enumerate(tables.sweep(REPORTED_RUNS)):
        tables.write_run(launch.out / "runs" / f"run-{number}", settings, REPORTED_ITEMS, rng)
    return launch.command("report", str(launch.out), *words)


@dataclass(frozen=True)
class Row:
    title: str
    time: Callable[[Launcher], float]
    in_release: bool = True


ROWS = {
    "planning": Row(
        "planning paper_shots, 144 cells",
        lambda launch: launch("+experiment=paper_shots", "model=smollm2-135m", "dry_run=true"),
    ),
    "cells": Row(
        "200 trivial cells of the overlap learner",
        lambda launch: launch("-m", "model=overlap", ARMS, "seed=range(100)", "shots=4", "limit=8"),
    ),
    "drop": Row("overflow=drop, 10 items of 500 shots", lambda launch: _dropping(launch, 500, 10)),
    "drop-2000": Row(
        "overflow=drop, 90 items of 2,000 shots", lambda launch: _dropping(launch, 2000, 90), False
    ),
    "martingale": Row("martingale_small", lambda launch: launch("+experiment=martingale_small")),
    "martingale-bfloat16": Row(
        "the same in bfloat16",
        lambda launch: launch("+experiment=martingale_small", "model.dtype=bfloat16"),
        False,
    ),
    "report": Row(f"make report on {REPORTED_RUNS:,} runs", _report),
    "report-png": Row("the same with pdf=false", lambda launch: _report(launch, "pdf=false"), False),
    "repeat": Row("a finished sweep of 6 cells, repeated", _repeat),
    "help": Row("--help", lambda launch: launch.command("--help")),
    "misspelt": Row("a misspelt key", lambda launch: launch("shufle=0.5", fails=True)),
    "shared": Row(
        "3 ciphers at shuffle=0, by limit=6,12",
        lambda launch: launch("-m", f"{ARMS},rekeyed", "shuffle=0", "limit=6,12", "shots=8"),
    ),
}


def unpack_release(folder: Path) -> Path:
    try:
        archive = subprocess.run(
            ["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True
        ).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"The comparison needs commit {RELEASE}. Run it in a full git clone.") from error
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def measure(row: Row, release: Path, data_dir: str | None) -> dict[str, str]:
    def seconds(code: Path) -> float:
        with tempfile.TemporaryDirectory() as out:
            return row.time(Launcher(code, Path(out), data_dir))

    now, then = seconds(ROOT), seconds(release) if row.in_release else None
    found = {"now, s": f"{now:.1f}", f"at {RELEASE}, s": f"{then:.1f}" if then else ""}
    return found | {"speed": f"{then / now:.1f}x" if then else ""}


def compare(names: Sequence[str], data_dir: str | None) -> dict[str, dict[str, str]]:
    """The columns of the report."""
    columns: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        release = unpack_release(Path(folder))
        for code in (ROOT, release):  # downloads, frequencies and compiled modules are then at hand
            Launcher(code, release / "warm", data_dir)("dry_run=true", "limit=1")
        for row in (ROWS[name] for name in names):
            found = measure(row, release, data_dir)
            print(f"{row.title}: {found}", file=sys.stderr)
            for column, value in found.items():
                columns.setdefault(column, {})[row.title] = value
    return columns
