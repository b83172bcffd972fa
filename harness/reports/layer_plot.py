"""Lays out the plots of a model's figures by layer. The template draws them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from harness.reports.text import rounded
from harness.results.result import Layer


class Measure(NamedTuple):
    """One figure that a layer may have: a panel of the plot, and a column of the table."""

    title: str
    # None where the layer lacks it, and infinite where it was not finite.
    read: Callable[[Layer], float | None]
    is_share: bool = False
    # False for noise, which is the quantizer's doing and not the device's.
    is_error: bool = True

    def text(self, layer: Layer) -> str:
        """Return the layer's figure as it is shown, or an empty string if it has none."""
        figure = self.read(layer)
        if figure is None or not math.isfinite(figure):
            return "" if figure is None else "not finite"
        return percentage(figure) if self.is_share else rounded(figure)


class Panel(NamedTuple):
    """One measure's bars. Heights are percentages of the panel's."""

    measure: Measure
    is_logarithmic: bool
    ticks: list[tuple[float, str]]
    heights: list[float | None]


def percentage(share: float) -> str:
    """Return a share of 1 as a percentage, to three digits."""
    return f"{rounded(share * 100)}%"


def _figure(name: str) -> Callable[[Layer], float | None]:
    def read(layer: Layer) -> float | None:
        figure = layer.error.get(name)
        return math.inf if figure is None and name in layer.error else figure

    return read


def _share_differing(layer: Layer) -> float | None:
    differing, elements = layer.error.get("differing"), layer.error.get("elements")
    return differing / elements if differing is not None and elements else None


_MEASURES = (
    Measure("Largest error, in steps", _figure("max_steps")),
    Measure("Largest error, in times its bound", _figure("max_share_of_bound")),
    Measure("Elements that differ", _share_differing, is_share=True),
    Measure("Quantization noise", lambda layer: layer.noise, is_share=True, is_error=False),
)


def panels(layers: Sequence[Layer]) -> list[Panel]:
    """Return a panel for each measure that any of the layers has."""
    columns = [(measure, list(map(measure.read, layers))) for measure in _MEASURES]
    return [
        _panel(measure, figures)
        for measure, figures in columns
        if any(figure is not None for figure in figures)
    ]


def _panel(measure: Measure, figures: Sequence[float | None]) -> Panel:
    largest = max((figure for figure in figures if figure and math.isfinite(figure)), default=0)
    # One wrong layer can be a hundred steps off, and would flatten those that are off by one.
    is_logarithmic = not measure.is_share and largest > 10
    top = _round_up(max(largest, 0.001 if measure.is_share else 1))
    scale: Callable[[float], float] = math.log1p if is_logarithmic else float

    def height(figure: float) -> float:
        return round(100 * scale(max(figure, 0)) / scale(top), 2) if figure <= top else 100

    ticks = [0, top]
    if is_logarithmic:
        ticks += [tick for tick in (1, 10, 100) if 14 < height(tick) < 80]
    elif measure.is_share:
        ticks.append(top / 2)
    elif top > 1:
        ticks += [1] if top < 10 else [5]
    label = percentage if measure.is_share else rounded
    return Panel(
        measure,
        is_logarithmic,
        [(height(tick), label(tick)) for tick in ticks],
        [None if figure is None else height(figure) for figure in figures],
    )


def _round_up(figure: float) -> float:
    """Return the next of 1, 2, 5, 10, 20 and so on."""
    power = 10.0 ** math.floor(math.log10(figure))
    return next(step * power for step in (1, 2, 5, 10, 20) if step * power >= figure)
