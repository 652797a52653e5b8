"""The geometry of an incident's traffic plot.

Coordinates are percentages of the plot area, so the plot fits any width while its text keeps its size.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from vedette.api.views.incidents import TrafficSeries
from vedette.support.durations import format_duration
from vedette.support.plurals import format_count
from vedette.support.timestamps import to_utc_datetime

_MAX_BARS = 120
_MAX_BAR_WIDTH_PERCENT = 5
_LOG_SCALE_RATIO = 50  # Above this ratio of peak to usual peak, a linear scale would flatten the other bars.


class Bar(NamedTuple):
    x: float
    height: float
    is_in_incident: bool
    tooltip: str


class AxisTick(NamedTuple):
    position: float  # From the left, or from the top.
    label: str


@dataclass(frozen=True)
class Plot:
    bars: list[Bar]
    bar_width: float
    y_ticks: list[AxisTick]
    x_ticks: list[AxisTick]
    usual_peak: AxisTick | None
    caption: str


def _round_up_axis_limit(value: float) -> int:
    """Return the smallest round number that is at least `value` and whose half is also round."""
    power = 10 ** max(math.floor(math.log10(max(value, 1))) - 1, 0)
    return next(step * power for step in (2, 4, 8, 10, 12, 16, 20, 30, 40, 60, 80, 100) if step * power >= value)


def plot_series(series: TrafficSeries) -> Plot | None:
    """Return the bar plot of `series`, or None if it has no packets. A bar of several bins shows their maximum."""
    bins, usual_peak = series.packet_counts, series.usual_peak
    if not any(bins):
        return None
    bins_per_bar = math.ceil(len(bins) / _MAX_BARS)
    counts = [max(bins[index : index + bins_per_bar]) for index in range(0, len(bins), bins_per_bar)]
    bar_s, bar_count = series.bin_s * bins_per_bar, len(counts)
    bar_width = min(80 / bar_count, _MAX_BAR_WIDTH_PERCENT)
    peak = max(*counts, usual_peak or 0)
    is_logarithmic = peak > _LOG_SCALE_RATIO * (usual_peak or peak)
    if is_logarithmic:
        decades = math.ceil(math.log10(max(peak, 10)))
        axis_limit = 10**decades
        tick_counts = [0, *(10**exponent for exponent in range(decades, 0, -math.ceil(decades / 4)))]
    else:
        axis_limit = _round_up_axis_limit(peak)
        tick_counts = [0, axis_limit // 2, axis_limit]

    def scale_height(count: float) -> float:
        return round(100 * (math.log1p(count) / math.log1p(axis_limit) if is_logarithmic else count / axis_limit), 2)

    def format_bar_time(bar_index: float) -> str:
        time_format = "%H:%M:%S" if bar_count * bar_s < 86_400 else "%m-%d %H:%M"
        return to_utc_datetime(series.start + bar_index * bar_s).astimezone().strftime(time_format)

    bars = [
        Bar(
            x=round(100 * (index + 0.5) / bar_count - bar_width / 2, 2),
            height=max(scale_height(count), 1),
            is_in_incident=series.incident_start - bar_s < series.start + index * bar_s <= series.incident_end,
            tooltip=f"{format_bar_time(index)}: {format_count(count, 'packet')}",
        )
        for index, count in enumerate(counts)
        if count
    ]
    return Plot(
        bars,
        bar_width=round(bar_width, 2),
        y_ticks=[AxisTick(100 - scale_height(count), f"{count:,}") for count in tick_counts],
        x_ticks=[AxisTick(percent, format_bar_time(bar_count * percent / 100)) for percent in (0, 50, 100)],
        usual_peak=AxisTick(100 - scale_height(usual_peak), f"{usual_peak:,.0f}") if usual_peak else None,
        caption=f"Packets per {format_duration(series.bin_s)}" + (", on a logarithmic scale" if is_logarithmic else ""),
    )
