"""What a study hands to the tables and the report, and the registry of studies."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from icl_lab.runs.format import StoredRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The value of `study` in a run's settings -> a module shaped like `Study`.
STUDIES = {
    "classify": "icl_lab.analysis.classify",
    "lens": "icl_lab.analysis.lens",
    "regression": "icl_lab.analysis.regression",
    "ginc": "icl_lab.analysis.ginc",
    "martingale": "icl_lab.analysis.martingale",
}

Row = dict[str, Any]


class Missing(NamedTuple):
    """Something that the tables leave out."""

    what: str
    why: str


@dataclass(frozen=True)
class Table:
    """A table for people. Every string is plain text; each output format escapes it."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # this many columns on the left are names; the rest are numbers
    folded: bool = False  # in the report, closed until clicked


@dataclass(frozen=True)
class Sheet:
    """One family of files: `rows` go to <stem>.csv and .parquet, `tables` and `notes` to .md and .tex."""

    rows: list[Row]
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    columns: tuple[str, ...] = ()  # these come first, and are there even with no rows


@dataclass(frozen=True)
class Analysis:
    sheets: dict[str, Sheet]  # by file stem
    printed: list[Table | str]
    missing: list[Missing]


@dataclass(frozen=True)
class Plot:
    stem: str
    caption: str
    figure: "Figure"


@dataclass(frozen=True)
class Sample:
    """Versions of one prompt, by heading; each is a list of (text, marked) pieces."""

    title: str
    versions: dict[str, list[tuple[str, bool]]]


Block = str | Table | Plot | Sample


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


class Study(Protocol):
    STEMS: tuple[str, ...]  # of every table and figure it can write, so that stale ones can be removed

    def analyse(self, runs: list[StoredRun]) -> Analysis: ...

    def sections(self, analysis: Analysis, runs: list[StoredRun]) -> list[Section]:
        """Its part of the report. Import matplotlib in here: tables do without it."""


def load_study(name: str) -> Study:
    return cast(Study, import_module(STUDIES[name]))
