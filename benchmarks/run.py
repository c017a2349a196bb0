"""The CPU benchmark: the engine beside lm-evaluation-harness and a generate loop, on the same token ids."""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from benchmarks.contenders import engine_tokens
from benchmarks.worker import Trial, floor_per_token, new_process, trial
from benchmarks.workloads import MODEL, build_requests, build_trials
from icl_lab.engine.requests import Request
from icl_lab.errors import UserError

TOLERANCE = 1e-3
BATCH_SIZES = (1, 2, 4)


@dataclass(frozen=True)
class Size:
    items: int  # the engine scores them all in every round
    compared: int  # lm-eval scores these once, a share in every round; it shares no work between items
    trial_items: int  # for choosing lm-eval's batch size


ROUNDS = 3
SIZES = {"A": Size(12, 12, 4), "B": Size(128, 48, 4), "C": Size(6, 6, 1)}
SCALING_ITEMS = {"A": 4, "B": 40}
I2CL_ITEMS, I2CL_ROUNDS = 64, 5
TRIALS = 4


@dataclass(frozen=True)
class Bench:
    """The processes take turns; only one works at a time."""

    model: str
    ours: Executor
    theirs: Executor

    def time(self, contender: str, requests: Sequence[Request], batch_size: int = 1) -> Trial:
        process = self.ours if contender in ("engine", "i2cl", "every token") else self.theirs
        return process.submit(trial, self.model, contender, requests, batch_size).result()

    def floor(self) -> tuple[float, float]:
        return self.ours.submit(floor_per_token, self.model).result()


def compare(bench: Bench, requests: Sequence[Request], size: Size) -> dict[str, str]:
    """One column of the report."""
    tried = {n: bench.time("lm-eval", requests[: size.trial_items], n).seconds for n in BATCH_SIZES}
    batch_size = min(tried, key=tried.__getitem__)

    engine, harness, loop, floors = [], [], [], []
    generated: list[Request] = []
    for share in np.array_split(np.arange(size.compared), ROUNDS):
        members = [requests[item] for item in share]
        floors.append(bench.floor())
        engine.append(bench.time("engine", requests))
        harness.append(bench.time("lm-eval", members, batch_size))
        loop.append(bench.time("generate", members[:1]))
        generated += members[:1]

    expected = np.concatenate([np.asarray(run.scores) for run in harness])
    difference = max(check_agreement(np.asarray(run.scores)[: len(expected)], expected) for run in engine)

    times = [run.seconds for run in engine]
    ours = float(np.mean(times))
    theirs = scaled_seconds(harness, requests[: size.compared], requests)
    looped = scaled_seconds(loop, generated, requests)
    tokens = engine_tokens(requests, "cpu")
    per_token, rate = min(floors)
    return {
        "items (timed in lm-eval)": f"{len(requests)} ({size.compared})",
        "tokens in the prompts": f"{prompt_tokens(requests):,}",
        "tokens the engine computes": f"{tokens:,}",
        "engine, s (range)": f"{ours:.1f} ({min(times):.1f}-{max(times):.1f})",
        "lm-eval, s (batch size)": f"{theirs:.1f} ({batch_size})",
        "generate loop, s": f"{looped:.1f}",
        "speed against lm-eval": f"{theirs / ours:.2f}x",
        "speed against the loop": f"{looped / ours:.2f}x",
        "best matrix rate, GFLOP/s": f"{rate / 1e9:.0f}",
        "share of the floor": f"{tokens * per_token / ours:.0%}",
        "largest score difference": f"{difference:.0e}",
        "engine's peak memory, GB": peak(engine),
        "lm-eval's peak memory, GB": peak(harness),
    }


def implicit(bench: Bench, requests: Sequence[Request]) -> dict[str, str]:
    """The same zero-shot queries with and without an injected context, in turn."""
    bench.time("i2cl", requests[:1])
    times = np.array(
        [[bench.time(kind, requests).seconds for kind in ("engine", "i2cl")] for _ in range(I2CL_ROUNDS)]
    )
    plain, steered = times.mean(axis=0) * 1000 / len(requests)
    ratios = times[:, 1] / times[:, 0]
    return {
        "zero-shot query, ms": f"{plain:.1f}",
        "I2CL query, ms": f"{steered:.1f}",
        "ratio (range over rounds)": f"{steered / plain:.2f}x ({ratios.min():.2f}-{ratios.max():.2f})",
    }


def deciphering(bench: Bench, requests: Sequence[Request]) -> dict[str, str]:
    """The same trials in the engine and in plain transformers with a key-value cache, in turn."""
    contenders = ("every token", "cached loop")
    for contender in contenders:
        bench.time(contender, requests[:1])
    rounds = [[bench.time(contender, requests) for contender in contenders] for _ in range(ROUNDS)]
    difference = max(check_agreement(*(np.asarray(run.scores) for run in pair)) for pair in rounds)
    times = np.array([[run.seconds for run in pair] for pair in rounds]) / (len(requests) / 2)
    (ours, theirs), ratios = times.mean(axis=0), times[:, 1] / times[:, 0]
    return {
        "engine, s a trial": f"{ours:.2f}",
        "transformers with a cache, s a trial": f"{theirs:.2f}",
        "speed (range over rounds)": f"{theirs / ours:.2f}x ({ratios.min():.2f}-{ratios.max():.2f})",
        "largest score difference": f"{difference:.0e}",
    }


def scaling(model: str, requests: Sequence[Request]) -> dict[str, str]:
    """The engine on all the requests against a tenth of them, before and after, in a fresh process."""
    tenth = requests[: len(requests) // 10]
    with new_process() as process:
        _, before, whole, after = (
            process.submit(trial, model, "engine", part).result()
            for part in (tenth[:1], tenth, requests, tenth)
        )
    small = (before.seconds + after.seconds) / 2
    return {
        "items": f"{len(tenth)} to {len(requests)}",
        "tokens computed": f"{engine_tokens(requests, 'cpu') / engine_tokens(tenth, 'cpu'):.1f}x",
        "time": f"{whole.seconds / small:.1f}x ({small:.1f} to {whole.seconds:.1f} s)",
        "peak memory, GB": f"{peak([before])} to {peak([whole])}",
    }


def check_agreement(ours: np.ndarray, theirs: np.ndarray) -> float:
    difference = float(np.abs(ours - theirs).max())
    if not difference <= TOLERANCE:  # also true of NaN
        raise UserError(
            f"The engine and its peer differ by {difference:.2g}; at most {TOLERANCE} is allowed."
        )
    return difference


def scaled_seconds(trials: Sequence[Trial], timed: Sequence[Request], requests: Sequence[Request]) -> float:
    """The time for all the requests, of a contender that works through each prompt on its own."""
    return sum(run.seconds for run in trials) * prompt_tokens(requests) / prompt_tokens(timed)


def prompt_tokens(requests: Sequence[Request]) -> int:
    return sum(len(request.prompt) for request in requests)


def peak(trials: Sequence[Trial]) -> str:
    return f"{max(run.peak_bytes for run in trials) / 1e9:.2f}"


def table(columns: dict[str, dict[str, str]]) -> str:
    labels = next(iter(columns.values()))
    rows = [["", *columns], *([label, *(column[label] for column in columns.values())] for label in labels)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def run_deciphering(model: str, data_dir: str | None) -> None:
    requests = build_trials(TRIALS, model, data_dir)
    with new_process() as ours, new_process() as theirs:
        print(table({"decipher": deciphering(Bench(model, ours, theirs), requests)}), end="\n\n", flush=True)


def run(model: str, data_dir: str | None) -> None:
    if find_spec("lm_eval") is None:
        raise UserError("The benchmark needs lm-evaluation-harness: pip install -e '.[bench]'")
    workloads = {name: build_requests(name, size.items, model, data_dir) for name, size in SIZES.items()}
    columns = {}
    with new_process() as ours, new_process() as theirs:
        bench = Bench(model, ours, theirs)
        for contender in ("engine", "lm-eval", "generate"):  # a first call pays for set-up
            bench.time(contender, workloads["A"][:1])
        for name, requests in workloads.items():
            print(f"Timing workload {name}", file=sys.stderr)
            columns[name] = compare(bench, requests, SIZES[name])
        print(table(columns), end="\n\n", flush=True)
        queries = build_requests("zero-shot", I2CL_ITEMS, model, data_dir)
        print(table({"I2CL": implicit(bench, queries)}), end="\n\n", flush=True)

    print("Timing ten times the items", file=sys.stderr)
    large = {name: build_requests(name, 10 * items, model, data_dir) for name, items in SCALING_ITEMS.items()}
    print(table({name: scaling(model, requests) for name, requests in large.items()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="read the data from this folder in place of the hub")
    parser.add_argument("--model", default=MODEL, help="hub id or folder")
    parts = {"decipher": run_deciphering, "classify": run}
    parser.add_argument("--only", choices=parts, help="time one study")
    args = parser.parse_args()
    try:
        for name, part in parts.items():
            if args.only in (None, name):
                part(args.model, args.data_dir)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
