"""The figures' common style, and the two chart shapes that most of them share."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from icl_lab.analysis.collect import group_by
from icl_lab.analysis.render import printable
from icl_lab.analysis.stats import Estimate
from icl_lab.analysis.study import Row

T = TypeVar("T")

PAGE_WIDTH = 7.0  # inches: both columns of a paper
STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titley": 1.0,  # no axis is on top, and looking for one takes a tenth of a report's time
    "figure.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # embedded TrueType; publishers reject Type 3
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "savefig.dpi": 250,
}
# Okabe and Ito's colour-blind safe palette, and three more. Markers tell them apart for print in grey.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#888888"),
)
MARKERS = "os^DvPX<>"


class Look(NamedTuple):
    colour: str
    marker: str


def looks(names: Iterable[str]) -> dict[str, Look]:
    """One look per distinct name. Pass every name of the report, so that its figures agree."""
    return dict(zip(dict.fromkeys(names), map(Look, cycle(COLOURS), cycle(MARKERS)), strict=False))


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(get_font(findfont(STYLE["font.family"])).get_charmap())


_UNWRAPPED: dict[str, str] = {}  # a line break does not tell whether it took the place of a space


def caption(text: str, width: int) -> str:
    """Users' text for a figure: wrapped, and with a code in place of any character that the font lacks."""
    drawable = "".join(c if ord(c) in _glyphs() else f"(U+{ord(c):04X})" for c in printable(text))
    wrapped = textwrap.fill(drawable, width)
    _UNWRAPPED[wrapped] = drawable
    return wrapped


def unwrapped(text: str) -> str:
    """A caption as it was before its lines were broken."""
    return _UNWRAPPED.get(text, text)


def chunks(things: Sequence[T], most: int) -> list[Sequence[T]]:
    """Even parts of at most `most` things."""
    parts = -(-len(things) // most)
    return [things[i * len(things) // parts : (i + 1) * len(things) // parts] for i in range(parts)]


def new_figure(width: float, height: float, title: str = "") -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle(caption(title, int(13 * width)))
    return figure


def _draw_points(axes: Axes, points: Sequence[tuple[float, Estimate]], look: Look, upright: bool) -> None:
    """Two lines hold all the bars and all the markers, since matplotlib's time goes by the line."""
    order = 1 if upright else -1
    bars = [end for at, own in points for end in ((at, own.low), (at, own.high), (np.nan, np.nan))]
    dots = [(at, own.value) for at, own in points]
    axes.plot(*np.reshape(bars, (-1, 2)).T[::order], color=look.colour, linewidth=1)
    axes.plot(*np.reshape(dots, (-1, 2)).T[::order], look.marker, color=look.colour, markersize=4)


def add_legend(figure: Figure, used: set[str], style: dict[str, Look]) -> None:
    names = [name for name in style if name in used]
    handles = [Line2D([], [], color=style[n].colour, marker=style[n].marker, markersize=4) for n in names]
    longest = min(45, max(map(len, names)))
    columns = max(1, int(figure.get_figwidth() * 15 / (longest + 9)))
    figure.legend(handles, [caption(name, 45) for name in names], loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.18 * -(-len(names) // columns))


@dataclass(frozen=True)
class Panel:
    title: str
    curves: dict[str, dict[float, Estimate]]  # name -> x -> y
    levels: Iterable[float] = ()  # dashed lines: chance, or a gap of zero


def curves(
    rows: Iterable[Row], name: str, x: Callable[[Row], float], y: Callable[[Row], Estimate]
) -> dict[str, dict[float, Estimate]]:
    """A curve for each value in the column `name`."""
    return {
        key: {x(row): y(row) for row in own} for key, own in group_by(rows, lambda row: row[name]).items()
    }


def _draw_panel(axes: Axes, panel: Panel, style: dict[str, Look], span: float) -> None:
    for level in set(panel.levels):
        axes.axhline(level, color="#777777", linewidth=0.8, linestyle="--")
    for i, (name, curve) in enumerate(panel.curves.items()):
        nudge = 0.014 * span * (i - (len(panel.curves) - 1) / 2)  # so that intervals do not hide each other
        xs = sorted(curve)
        axes.plot(np.add(xs, nudge), [curve[x].value for x in xs], color=style[name].colour, linewidth=1.2)
        _draw_points(axes, [(x + nudge, curve[x]) for x in xs], style[name], upright=True)
    axes.grid(axis="y")


def line_chart(
    title: str,
    rows: dict[str, list[Panel]],
    x_label: str,
    ticks: dict[float, str],
    style: dict[str, Look],
    log_range: tuple[float, float] | None = None,
) -> Figure:
    """A grid of panels. `rows` is keyed by the label of the y axis that each row shares."""
    columns = len(next(iter(rows.values())))
    width = min(PAGE_WIDTH, 1.3 + 2.2 * columns)
    figure = new_figure(width, 0.9 + 1.7 * len(rows), title)
    grid = figure.subplots(len(rows), columns, sharex=True, sharey="row", squeeze=False)
    span = max(ticks) - min(ticks) or 1
    labelled: list[float] = []
    for x in sorted(ticks):  # skip a tick that would run into the last
        if not labelled or (x - labelled[-1]) / span * (width - 1) / columns > 0.075 * (len(ticks[x]) + 0.5):
            labelled.append(x)
    for line, (y_label, panels) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(y_label)
        if log_range:
            line[0].set(yscale="log", ylim=log_range)
            line[0].yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        for axes, panel in zip(line, panels, strict=True):
            _draw_panel(axes, panel, style, span)
            axes.set_title(caption(panel.title, int(12 * width / columns)))
    for axes in grid[-1]:
        axes.set_xticks(labelled, [ticks[x] for x in labelled])
        axes.set_xlim(min(ticks) - 0.11 * span, max(ticks) + 0.11 * span)
        axes.set_xlabel(x_label)
    add_legend(figure, {name for panels in rows.values() for panel in panels for name in panel.curves}, style)
    return figure


def dot_chart(
    title: str, lines: Sequence[tuple[str, dict[str, Estimate]]], x_label: str, style: dict[str, Look]
) -> Figure:
    """Labelled lines from top to bottom, each with its named estimates."""
    labels = [caption(label, 52) for label, _ in lines]
    heights = np.array(
        [
            0.5 + max(1 + label.count("\n"), 0.7 * len(dots))
            for label, (_, dots) in zip(labels, lines, strict=True)
        ]
    )
    centres = heights.cumsum() - heights / 2
    figure = new_figure(PAGE_WIDTH, 1.0 + 0.13 * heights.sum(), title)
    axes = figure.subplots()
    axes.axvline(0, color="#777777", linewidth=0.8, linestyle="--")
    points: dict[str, list[tuple[float, Estimate]]] = {}
    for i, (centre, (_, dots)) in enumerate(zip(centres, lines, strict=True)):
        if i % 2:
            axes.axhspan(centre - heights[i] / 2, centre + heights[i] / 2, color="#f3f3f3", zorder=0)
        for j, (name, estimate) in enumerate(dots.items()):
            points.setdefault(name, []).append((centre + 0.7 * (j - (len(dots) - 1) / 2), estimate))
    for name, own in points.items():
        _draw_points(axes, own, style[name], upright=False)
    axes.set_yticks(centres, labels)
    axes.set_ylim(heights.sum(), 0)
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel(x_label)
    axes.grid(axis="x")
    add_legend(figure, set(points), style)
    return figure
