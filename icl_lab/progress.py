"""A progress bar for terminals and for log files."""

import sys

from tqdm import tqdm


def progress_bar(total: int, done: int, unit: str, label: str | None = None, shown: bool = True) -> tqdm:
    pace = 0.2 if sys.stderr.isatty() else 30  # a log file needs few updates
    return tqdm(
        desc=label, total=total, initial=done, unit=unit, mininterval=pace, maxinterval=60, disable=not shown
    )
