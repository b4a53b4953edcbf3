"""One kind of plot, as SVG: a line for each loader, with a dot for each series on a log scale."""

import math
from collections.abc import Iterable
from html import escape

Series = dict[str, dict[str, float]]
"""For each series, each loader's value."""

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555")
_WIDTH, _LEFT, _RIGHT, _LINE = 520, 118, 24, 19


def _ticks(least: float, most: float) -> list[float]:
    """From below the least to above the most."""
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(most)) + 2)
    every = [step * 10.0**it for it in powers for step in ((1,) if most > 300 * least else (1, 3))]
    first = max(it for it in every if it < least)
    return [it for it in every if first <= it <= min(it for it in every if it > most)]


def _short(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def dots(title: str, series: Series, order: Iterable[str]) -> str:
    loaders = [name for name in order if any(name in own for own in series.values())]
    values = [it for own in series.values() for it in own.values()]
    ticks, bottom = _ticks(min(values), max(values)), _LINE * len(loaders) + 4

    def x(value: float) -> float:
        share = math.log(value / ticks[0], ticks[-1] / ticks[0])
        return round(_LEFT + share * (_WIDTH - _LEFT - _RIGHT), 1)

    marks = [
        f'<path d="M{x(it)} 0V{bottom}"/>'
        f'<text x="{x(it)}" y="{bottom + 14}" text-anchor="middle">{_short(it)}</text>'
        for it in ticks
    ]
    for line, loader in enumerate(loaders):
        y, weight = _LINE * line + 11, "bold" if loader.startswith("forebay") else "normal"
        marks.append(
            f'<path d="M{_LEFT} {y}H{_WIDTH - _RIGHT}"/><text x="{_LEFT - 8}" y="{y + 4}" '
            f'text-anchor="end" font-weight="{weight}">{escape(loader)}</text>'
        )
        marks += [
            f'<circle cx="{x(own[loader])}" cy="{y}" r="4.5" fill="{colour}">'
            f"<title>{escape(loader)}, {escape(name)}: {own[loader]:,.2f}</title></circle>"
            for (name, own), colour in zip(series.items(), _COLOURS, strict=False)
            if loader in own
        ]
    legend = "".join(
        f'<span><b style="color:{colour}">●</b> {escape(name)}</span>'
        for name, colour in zip(series, _COLOURS, strict=False)
    )
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {bottom + 20}" role="img">{"".join(marks)}</svg></figure>'
    )
