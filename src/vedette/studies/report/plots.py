"""SVG plots, each a grid of panels. A series has the same colour in every panel. A plot without data is None."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vedette.studies.exhibits import ReportPlot
from vedette.studies.results import TrialResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Points = Mapping[Any, float]
"""Values by x coordinate or, in a bar chart, by category."""
Panels = Mapping[str, Mapping[str, Points]]
"""Series by panel title and series name."""

FIGURE_WIDTH_INCHES = 11.0
_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#7a5195",
    "#8c6d31",
    "#777777",
    "#111111",
)
_STYLE = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "svg.hashsalt": "vedette",
    "text.parse_math": False,  # Class and column names are never parsed as formulas.
}


def _render_panels[T](
    title: str,
    panels: Mapping[str, T],
    draw_panel: Callable[[Axes, T], None],
    note: str,
    height: float,
    column_count: int,
) -> ReportPlot | None:
    """Call `draw_panel` for each of `panels`, in a grid of up to `column_count` columns. `height` is in inches."""
    import matplotlib
    from matplotlib.figure import Figure

    if not panels:
        return None
    column_count = min(len(panels), column_count)
    row_count = math.ceil(len(panels) / column_count)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(
            (FIGURE_WIDTH_INCHES if column_count > 1 else 0.7 * FIGURE_WIDTH_INCHES, height * row_count + 0.3),
            layout="constrained",
        )
        legend: dict[str, Any] = {}
        for index, (name, content) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(row_count, column_count, index, title=name)
            draw_panel(axes, content)
            legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        if len(legend) > 1:
            legend_columns = max(2, int(9 * figure.get_figwidth() / (max(map(len, legend)) + 4)))
            figure.legend(
                [*legend.values()], [*legend], loc="outside lower center", ncols=legend_columns, frameon=False
            )
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return ReportPlot(title, svg.getvalue(), note)


def _drop_empty_series[T](panels: Mapping[str, Mapping[str, T]]) -> tuple[dict[str, dict[str, T]], dict[str, str]]:
    """Return `panels` without empty series and empty panels, and the colour of each series."""
    filtered = {title: {name: points for name, points in series.items() if points} for title, series in panels.items()}
    filtered = {title: series for title, series in filtered.items() if series}
    names = dict.fromkeys(name for series in filtered.values() for name in series)
    return filtered, {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(names)}


def plot_lines(
    title: str,
    panels: Panels,
    x_label: str,
    y_label: str,
    note: str = "",
    *,
    scale: float = 100,
    column_count: int = 2,
    log_axis: str = "",
) -> ReportPlot | None:
    """Return a line chart of the values times `scale`. `log_axis` is "x" or "y" to make that axis logarithmic."""
    panels, colours = _drop_empty_series(panels)

    def draw_panel(axes: Axes, series: Mapping[str, Points]) -> None:
        for name, points in series.items():
            values = scale * np.array([*points.values()])
            axes.plot([*points], values, color=colours[name], label=name, marker="o" * (len(points) <= 25), ms=3)
        axes.set(xlabel=x_label, ylabel=y_label, yscale="log" if log_axis == "y" else "linear")
        if log_axis == "y":  # The default tick labels are formulas, which `_STYLE` disables.
            from matplotlib.ticker import LogLocator

            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=6))
            axes.yaxis.set_minor_formatter("")
        axes.grid()
        x_values = sorted({x_value for points in series.values() for x_value in points})
        if log_axis == "x":
            axes.set_xscale("log", base=2)
            axes.set_xticks(x_values, map(str, x_values))
        elif all(isinstance(x_value, int) for x_value in x_values):
            axes.locator_params("x", integer=True)

    return _render_panels(title, panels, draw_panel, note, 2.7, column_count)


def plot_bars(
    title: str, panels: Panels, x_label: str, note: str = "", *, scale: float = 100, decimals: int = 1
) -> ReportPlot | None:
    """Return a horizontal bar chart of the values times `scale`. Bars start at 0, and show their values."""
    panels, colours = _drop_empty_series(panels)

    def list_groups(series: Mapping[str, Points]) -> list[str]:
        return list(dict.fromkeys(group for points in series.values() for group in points))

    def draw_panel(axes: Axes, series: Mapping[str, Points]) -> None:
        names, thickness = list_groups(series), 0.8 / len(series)
        for index, (name, points) in enumerate(series.items()):
            centres = [names.index(group) - 0.4 + (index + 0.5) * thickness for group in points]
            container = axes.barh(
                centres, scale * np.array([*points.values()]), thickness, color=colours[name], label=name
            )
            axes.bar_label(container, fmt=f"%.{decimals}f", padding=3, fontsize=8)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel=x_label, ylim=(len(names) - 0.5, -0.5))
        axes.margins(x=0.16)
        axes.grid(axis="x")

    max_bar_count = max((len(list_groups(series)) * (len(series) + 0.5) for series in panels.values()), default=0)
    return _render_panels(title, panels, draw_panel, note, 0.9 + 0.15 * max_bar_count, column_count=2)


def plot_confusions(title: str, results: Mapping[str, TrialResult]) -> ReportPlot | None:
    def draw_panel(axes: Axes, result: TrialResult) -> None:
        counts, classes = np.array(result["confusion"]), result["classes"]
        fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.pcolormesh(fractions, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            colour, size = "white" if fractions[row, column] > 0.55 else "black", 6 if len(classes) > 8 else 9
            axes.text(column + 0.5, row + 0.5, counts[row, column], ha="center", va="center", color=colour, size=size)
        centres = np.arange(len(classes)) + 0.5
        axes.set_xticks(centres, classes, rotation=40, ha="right", rotation_mode="anchor", size=8)
        axes.set_yticks(centres, classes, size=8)
        axes.invert_yaxis()

    class_count = max((len(result["classes"]) for result in results.values()), default=0)
    note = "A row is a true class and a column a predicted one. The shade is the fraction of the row."
    return _render_panels(
        title, results, draw_panel, note, 1.5 + 0.24 * class_count, column_count=3 if len(results) % 3 == 0 else 2
    )


def plot_roc_curves(
    title: str, panels: Mapping[str, Mapping[str, Sequence[Sequence[float]]]], note: str = ""
) -> ReportPlot | None:
    """Return ROC curves. Each series is [false positive rates, true positive rates], since x values may repeat."""
    panels, colours = _drop_empty_series(panels)

    def draw_panel(axes: Axes, series: Mapping[str, Sequence[Sequence[float]]]) -> None:
        for name, points in series.items():
            axes.plot(*(100 * np.array(points)), color=colours[name], label=name)
        axes.set(xlabel="False alarms, %", ylabel="Attacks detected, %")
        axes.grid()

    return _render_panels(title, panels, draw_panel, note, 2.9, column_count=2)
