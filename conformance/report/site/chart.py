"""Lays a plot out in the coordinates of an SVG."""

import math
from dataclasses import dataclass

from stepspec.conformance.core.results import Plot

WIDTH, HEIGHT = 440, 220
LEFT, RIGHT, TOP, BOTTOM = 62, 424, 26, 182
_CROSS_WIDTH = 12
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Chart:
    """A plot in SVG coordinates.

    `observed` and `reference` are SVG path data. `off_axis` holds the points that the axis cannot show, each with its
    value as text.
    """

    observed: str
    reference: str
    dots: list[tuple[float, float]]
    off_axis: list[tuple[float, float, str]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marker: float
    curves_differ: bool


def lay_out(plot: Plot) -> Chart:
    logarithmic = plot.quantity == "loss scale"
    observed, reference = ([_height(v, logarithmic) for v in each] for each in (plot.observed, plot.reference))
    heights = [height for height in (*observed, *reference) if math.isfinite(height)] + [0.0] * (not logarithmic)
    low, high = min(heights, default=0.0), max(heights, default=1.0)
    high = high if high > low else low + max(1.0, abs(low))
    first, last = min(plot.steps, default=0), max(plot.steps, default=1)

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(max(step - first, 0) / (last - first or 1), 1), 1)

    def y(height: float) -> float:
        # Halved, so that the span of two huge rates does not overflow.
        return round(BOTTOM - (BOTTOM - TOP) * (height / 2 - low / 2) / (high / 2 - low / 2 or 1), 1)

    def path(series: list[float]) -> str:
        points = zip(plot.steps, series, [math.nan, *series], strict=False)
        return "".join(
            f"{'L' if math.isfinite(before) else 'M'}{x(step)} {y(height)}"
            for step, height, before in points
            if math.isfinite(height)
        )

    shown = list(zip(plot.steps, observed, plot.observed, strict=False))
    off_axis = [
        (x(step), BOTTOM if value <= 0 else TOP, f"{value:g}") for step, h, value in shown if not math.isfinite(h)
    ]
    ticks = {round(low), round((low + high) / 2), round(high)} if logarithmic else {low, low / 2 + high / 2, high}
    return Chart(
        path(observed),
        path(reference),
        [(x(step), y(height)) for step, height, _ in shown if math.isfinite(height) and len(shown) <= 40],
        list({(place // _CROSS_WIDTH, name): (place, side, name) for place, side, name in reversed(off_axis)}.values()),
        [(x(step), f"{step:,}") for step in sorted({first, (first + last) // 2, last})],
        [
            (y(min(max(t, low), high)), "2" + str(t).translate(_SUPERSCRIPTS) if logarithmic else f"{t:.3g}")
            for t in sorted(ticks)
        ],
        x(plot.first_wrong),
        any(step == plot.first_wrong and a != b for step, a, b in zip(plot.steps, observed, reference, strict=False)),
    )


def _height(value: float, logarithmic: bool) -> float:
    return value if not logarithmic else math.log2(value) if value > 0 else math.nan
