"""A report figure, laid out again for one column of a paper. Lengths are in points.

Constrained layout cannot do this: it takes the height as given, and it does not wrap text.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from icl_lab.analysis.plotting import unwrapped

WIDTH, MAX_HEIGHT = 3.25 * 72, 9 * 72
SMALL, MEDIUM, LARGE = 6, 7, 8  # font sizes
PAD = 4
PIXELS = 4  # to a point; at fewer, hinting makes text measure otherwise than it is set in a PDF


@dataclass
class _Strip:
    """Panels side by side, with the height that suits them and the least that they can do with."""

    panels: list[Axes]
    columns: int
    best: float
    least: float


def _extent(artist: Any) -> Bbox:
    return Bbox(artist.get_window_extent().get_points() / PIXELS)


@cache
def _length(text: str, size: float) -> float:
    font = FontProperties(size=size)
    lines = text.strip().splitlines()
    return max((text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines), default=0)


def _wrap(text: str, size: float, room: float) -> str:
    """Break at spaces; in a word that is too long, after - / or _; failing that, anywhere."""
    pieces = [unwrapped(text)]
    for places in (r"(?<= )", r"(?<=\w[-/_])", ""):
        pieces = [
            part
            for piece in pieces
            for part in (re.split(places, piece) if _length(piece, size) > room else [piece])
        ]
    lines = [""]
    for piece in pieces:
        if lines[-1] and _length(lines[-1] + piece, size) > room:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def _fit(text: Text, size: float, room: float) -> None:
    text.set(text=_wrap(text.get_text(), size, room), fontsize=size)


def _dot_strip(axes: Axes) -> _Strip:
    """The labels take width from the dots only as far as the height of a page demands."""
    centres, span = axes.get_yticks(), axes.get_ylim()[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    for room in (105, 125, 145):
        axes.set_yticks(centres, [_wrap(name, SMALL, room) for name in names])
        needs = np.array([0, *(_extent(label).height + 2 for label in axes.get_yticklabels()), 0])
        least = span * max((needs[1:] + needs[:-1]) / 2 / np.diff([0, *centres, span]))
        if least < 0.85 * MAX_HEIGHT:
            break
    return _Strip([axes], 1, max(least, 8 * span, 30), max(least, 4 * span))


def _fold(part: FigureBase) -> list[_Strip]:
    """The part's own grid, two columns at a time; three if it has more than four, to save height."""
    panels = [axes for axes in part.get_children() if isinstance(axes, Axes) and axes.get_gridspec()]
    if not panels or not (spec := panels[0].get_gridspec()):
        return []
    if panels[0].yaxis_inverted():
        return [_dot_strip(panels[0])]
    grid = [panels[i : i + spec.ncols] for i in range(0, len(panels), spec.ncols)]
    columns = min(2, spec.ncols) if spec.ncols <= 4 else 3
    ratios = np.array(spec.get_height_ratios())
    heights = (105 if columns == 1 else 80) * ratios / ratios.mean()
    strips = []
    for start in range(0, spec.ncols, columns):
        for line, height in zip(grid, heights, strict=True):
            line[start].set_ylabel(line[0].get_ylabel())
            line[start].tick_params(labelleft=True)
            strips.append(_Strip(line[start : start + columns], columns, height, height / 2.5))
    return strips


def _colour_bars(figure: Figure) -> list[_Strip]:
    """Flat and below the panels, where they take no width."""
    strips = []
    for mesh in [mesh for axes in figure.axes for mesh in axes.collections]:
        if bar := mesh.colorbar:
            label = bar.ax.get_ylabel()
            bar.remove()
            axes = figure.add_axes((0, 0, 1, 1))
            figure.colorbar(mesh, cax=axes, orientation="horizontal", label=label)
            strips.append(_Strip([axes], 1, 6, 6))
    return strips


def _redo_legend(figure: Figure) -> float:
    """Returns the height that the legend takes at the bottom."""
    if not figure.legends:
        return 0
    old = figure.legends.pop()
    key = 4 * SMALL  # a handle and the spaces around it
    names = [_wrap(text.get_text(), SMALL, WIDTH - 2 * PAD - key) for text in old.get_texts()]
    columns = max(1, int((WIDTH - PAD) / (key + max(_length(name, SMALL) for name in names))))
    handles: list[Any] = old.legend_handles
    legend = figure.legend(handles, names, loc="lower center", ncols=columns, fontsize=SMALL, columnspacing=1)
    return _extent(legend).y1 - PAD / 2


def _thin(axis: Axis) -> None:
    """Fix the ticks, less those whose label would run into the one before."""
    low, high = sorted(axis.get_view_interval())
    slack = 1e-9 * (high - low)
    kept: list[tuple[float, Bbox]] = []
    for at, label in zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False):
        box = _extent(label).padded(1.5 * (label.get_rotation() == 0), 0.25)
        if low - slack <= at <= high + slack and not (kept and box.overlaps(kept[-1][1])):
            kept.append((at, box))
    if kept:  # none where a shared axis is labelled on another panel
        axis.set_ticks([at for at, _ in kept])


def _margins(panels: list[Axes]) -> np.ndarray:
    """How far the panels' text reaches beyond them: left, below, right and above."""
    reach = []
    for axes in panels:
        outer: Any = axes.get_tightbbox(bbox_extra_artists=[], for_layout_only=True)
        reach.append((outer.extents - axes.bbox.extents) * [-1, -1, 1, 1] / PIXELS)
    return np.max(reach, axis=0)


def _stack(figure: Figure, items: list[Text | _Strip], floor: float) -> None:
    """Place titles and strips from the top down, and make the figure as high as they need."""
    strips = [item for item in items if isinstance(item, _Strip)]
    left, _, right, _ = _margins([axes for strip in strips for axes in strip.panels]) + PAD
    gap = right + PAD
    widths = {columns: (WIDTH - left - right + gap) / columns - gap for columns in (1, 2, 3)}
    for strip in strips:
        for axes in strip.panels:
            _fit(axes.title, MEDIUM, widths[strip.columns])
            _fit(axes.xaxis.label, MEDIUM, widths[strip.columns])

    sizes = []  # above, best, least, below
    for item in items:
        if isinstance(item, Text):
            sizes.append((PAD, _extent(item).height, _extent(item).height, 0))
        else:
            _, below, _, above = _margins(item.panels)
            sizes.append((above + PAD, item.best, item.least, below))
    above, best, least, below = np.transpose(sizes)
    fixed = above.sum() + below.sum() + PAD + floor
    squeeze = np.clip((fixed + best.sum() - MAX_HEIGHT) / max(1, (best - least).sum()), 0, 1)
    heights = best - squeeze * (best - least)
    total = fixed + heights.sum()
    figure.set_size_inches(WIDTH / 72, round(total / 72, 3))

    bottoms = total - np.cumsum(above + heights + below) + below
    for item, bottom, height in zip(items, bottoms, heights, strict=True):
        if isinstance(item, Text):
            item.set(transform=figure.transFigure, position=(0.5, (bottom + height) / total), va="top")
            continue
        width = widths[item.columns]
        for i, axes in enumerate(item.panels):
            box = Bbox.from_bounds(*PIXELS * np.array([left + i * (width + gap), bottom, width, height]))
            part: Any = axes.figure
            axes.set_position(box.transformed(part.transSubfigure.inverted()))


def to_column(figure: Figure) -> None:
    """Lay `figure` out again, in place, 3.25 inches wide. Call it in the style that it was drawn in."""
    figure.set_layout_engine("none")
    figure.set_dpi(72 * PIXELS)
    bars = _colour_bars(figure)
    for axes in figure.axes:
        axes.tick_params(labelsize=SMALL, pad=2)
        for axis in (axes.xaxis, axes.yaxis):
            axis.get_offset_text().set_fontsize(SMALL)
            axis.labelpad = 2
        if axes.get_autoscaley_on():  # in a low panel, the margin is less than half a marker
            for line in axes.lines:
                line.set_clip_on(False)
    items: list[Text | _Strip] = []
    for part in (figure, *figure.subfigs):
        part.set_frameon(part is figure)  # a subfigure's panels move out of its frame
        for title in part.texts:
            _fit(title, LARGE, WIDTH - 2 * PAD)
        items += [*part.texts, *_fold(part)]
    items += bars
    strips = [item for item in items if isinstance(item, _Strip)]
    for strip in strips:
        for axes in strip.panels:
            axes.set_title(axes.get_title(), pad=3)
            _fit(axes.yaxis.label, MEDIUM, max(strip.best, 40))
    floor = _redo_legend(figure)
    # Ticks depend on the size of the panels, and the margins on the ticks.
    _stack(figure, items, floor)
    for axes in figure.axes:
        _thin(axes.xaxis)
        if not axes.yaxis_inverted():  # every line of a dot chart keeps its label
            _thin(axes.yaxis)
    _stack(figure, items, floor)
