"""One colour-blind-safe theme, and marks that always show their intervals.

The functions named plot_ take a tidy frame with the columns mean, low, high and n, as
`Study.get_results` and `tidy_outcomes` give, and seaborn's arguments. Those named draw_ add to one
panel.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from advcost_study.report.names import get_title

# seaborn's "colorblind" palette and its styles, without the second that importing it takes
COLOURS = ["#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc", "#ca9161", "#949494", "#56b4e9"]
THEME: dict[Any, Any] = {"axes.prop_cycle": plt.cycler(color=COLOURS), "font.family": "DejaVu Sans"}
THEME["lines.markeredgewidth"] = 1
MARKERS = "osD^vP<>"
type References = Mapping[str, float]  # dashed lines, by label

plt.style.use(["seaborn-v0_8-whitegrid", "seaborn-v0_8-paper", THEME])


def create_panels(
    columns: int = 1, rows: int = 1, height: float = 3.4, **shared: Any
) -> tuple[Figure, Any]:
    width = min(3.2 + 3.4 * columns, 10.5)
    return plt.subplots(
        rows, columns, figsize=(width, height * rows), layout="constrained", **shared
    )


def escape_math(name: str) -> str:
    """So that a class named "$5 to $10" is not read as mathematics."""
    return name.replace("$", r"\$")


def wrap_label(name: str, width: int = 32) -> str:
    return escape_math(textwrap.fill(name, width))


def _format_level(value: Any) -> str:
    return escape_math(str(get_title(value)))


def _split_frame(data: pd.DataFrame, column: str | None) -> dict[Any, pd.DataFrame]:
    return dict(iter(data.groupby(column, sort=False))) if column else {"ours": data}


def _count_panels(data: pd.DataFrame, row: str | None, col: str | None) -> tuple[int, int]:
    """The columns and the rows."""
    rows = _split_frame(data, row).values()
    return max(len(_split_frame(part, col)) for part in rows), len(rows)


def _add_image_count(label: str, data: pd.DataFrame) -> str:
    counts = dict.fromkeys(f"{count:,}" for count in data["n"].agg(["min", "max"]))
    return f"{label} (n = {' to '.join(counts)})".replace(") (n", "; n")


def _iterate_facets(
    figure: Figure, data: pd.DataFrame, row: str | None, col: str | None
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """Each panel, with its title set, and its part of `data`. A metric labels an axis instead."""
    panels = np.array(figure.axes).reshape(len(_split_frame(data, row)), -1)
    for panel_row, row_data in zip(panels, _split_frame(data, row).values(), strict=True):
        for axes, part in zip(panel_row, _split_frame(row_data, col).values(), strict=False):
            keys = [key for key in (row, col) if key not in (None, "metric")]
            axes.set_title(": ".join(_format_level(part[key].iloc[0]) for key in keys))
            yield axes, part


def plot_estimates(
    data: pd.DataFrame,
    y: str,
    label: str,
    hue: str | None = None,
    col: str | None = None,
    row: str | None = None,
    references: References | None = None,
    published: pd.Series | None = None,
) -> Figure:
    """A point and a bar for each value of `y`. `published` is indexed by columns of `data`."""
    if published is not None:
        data = data.merge(published.rename("published").astype(float).reset_index(), how="left")
    counts = [part[y].nunique() + 0.5 for part in _split_frame(data, row).values()]
    hue_count = data[hue].nunique() if hue else 1
    height = (0.2 + 0.05 * hue_count) * np.mean(counts) + 0.6 + 0.6 / len(counts)
    shape = _count_panels(data, row, col)
    figure, _ = create_panels(*shape, height, sharey="row", height_ratios=counts)
    for axes, part in _iterate_facets(figure, data, row, col):
        positions = {name: index for index, name in enumerate(part[y].unique())}
        spacing = 0.6 / hue_count if part[y].duplicated().any() else 0
        for index, (name, each) in enumerate(_split_frame(part, hue).items()):
            heights = each[y].map(positions) + (index - (hue_count - 1) / 2) * spacing
            errors = np.abs([each["mean"] - each["low"], each["high"] - each["mean"]])
            name = _format_level(name) if hue or published is not None else None
            axes.errorbar(each["mean"], heights, xerr=errors, fmt=MARKERS[index], label=name, ms=4)
        if published is not None and part["published"].notna().any():
            axes.plot(part["published"], part[y].map(positions), "kx", label="paper, on ImageNet")
        for name, value in (references or {}).items():
            draw_reference(axes, value, name, vertical=True)
        axes.set_yticks(range(len(positions)), [wrap_label(str(get_title(k))) for k in positions])
        axes.set(xlabel=_add_image_count(label, part), ylim=(len(positions) - 0.5, -0.5))
    add_legend(figure)
    return figure


def plot_curves(
    data: pd.DataFrame,
    x: str,
    label: str = "",
    hue: str | None = None,
    col: str | None = None,
    row: str | None = None,
    references: References | None = None,
    log: bool = False,
) -> Figure:
    """The mean against `x`, which labels its axis. Without `label`, the metric labels the other."""
    shape = _count_panels(data, row, col)
    sharey = False if "metric" in (row, col) else "row"
    figure, _ = create_panels(*shape, 2.6 + 0.8 / shape[1], sharex=True, sharey=sharey)
    for axes, part in _iterate_facets(figure, data, row, col):
        for name, each in _split_frame(part, hue).items():
            draw_curve(axes, each[x], each, _format_level(name) if hue else None)
        for name, value in (references or {}).items():
            draw_reference(axes, value, name)
        if log:
            set_log_ticks(axes, sorted(data[x].unique()))
        axes.set_xlabel(_add_image_count(x, part))
        axes.set_ylabel(label or _format_level(part["metric"].iloc[0]))
        if sharey:
            axes.label_outer()
    add_legend(figure)
    return figure


def draw_curve(axes: Axes, x: Any, estimates: pd.DataFrame, label: str | None) -> None:
    """Each curve's bars are offset from the last one's, so that none hides another."""
    index, x = len(axes.collections), np.asarray(x, float)
    (line,) = axes.plot(x, estimates["mean"], marker=MARKERS[index], markersize=3.5, label=label)
    axes.update_datalim(np.c_[[*x, *x], [*estimates["low"], *estimates["high"]]])
    shift = 1.5 * ((index + 1) // 2) * (-1) ** index
    offset = offset_copy(axes.transData, axes.get_figure(root=True), x=shift, units="points")
    axes.vlines(x, estimates["low"], estimates["high"], line.get_color(), lw=1, transform=offset)


def plot_examples(pairs: Any, captions: Sequence[Sequence[str]]) -> Figure:
    """Clean images, changes and attacked images, from (images, 2, 3, height, width)."""
    single = len(pairs) == 1
    figure, grid = create_panels(*((3, 1) if single else (len(pairs), 3)), squeeze=False)
    figure.set_size_inches((7.5, 2.8) if single else (1.9 * len(pairs), 5.8))
    for row, pair, (before, after) in zip(
        grid if single else grid.T, np.moveaxis(np.asarray(pairs), 2, -1), captions, strict=True
    ):
        change = pair[1] - pair[0]
        largest = float(np.abs(change).max())
        images = pair[0], 0.5 + change / (2 * largest or 1), pair[1]
        titles = before, f"change, up to {255 * largest:.3g}/255", after
        for axes, image, title in zip(row, images, titles, strict=True):
            axes.imshow(image.clip(0, 1), interpolation="nearest")
            axes.set_title(wrap_label(title, 24))
            axes.axis("off")
    return figure


def set_log_ticks(axes: Axes, x: Sequence[float]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(x, [f"{value:g}" for value in x])
    axes.minorticks_off()


def draw_reference(axes: Axes, value: float, label: str, vertical: bool = False) -> None:
    line = axes.axvline if vertical else axes.axhline
    line(float(value), color="0.25", linestyle="--", linewidth=1, label=_format_level(label))


def add_legend(figure: Figure, columns: int | None = None) -> None:
    """One legend under the panels, where it hides no data. It replaces any earlier one."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legends.clear()
    if entries:
        columns = columns or max(1, int(16 * figure.get_figwidth() / (max(map(len, entries)) + 6)))
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
        )
