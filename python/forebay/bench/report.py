"""The results as one page that needs nothing else."""

from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import Any

from forebay.bench import plot, targets
from forebay.bench.loaders import LOADERS
from forebay.bench.matrix import base_axes, closest

Result = dict[str, Any]

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; max-width: 1120px; margin: 2em auto;
  padding: 0 1em }
h2 { margin-top: 1.8em } .table { overflow-x: auto } table { border-collapse: collapse }
th, td { padding: .25em .7em; border-bottom: 1px solid #dde3e8; text-align: left }
td { font-variant-numeric: tabular-nums } td:first-child { white-space: nowrap }
.bad { color: #b3261e; font-weight: bold }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr));
  gap: 1em 2em }
figure { margin: 0 } figcaption span { margin-left: 1em; white-space: nowrap; font-size: 13px }
svg path { stroke: #e4e9ed } svg text { font-size: 12px; fill: #1c2530 } svg circle { opacity: .85 }
"""
_AXES = ("mode", "batch_size", "workers", "consumer")


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def cell(text: str) -> str:
        kind = ' class="bad"' if text in ("MISSED", "NOT MEASURED", "LOST") else ""
        return f"<td{kind}>{escape(text)}</td>"

    lines = [
        "".join(f"<th>{escape(it)}</th>" for it in head),
        *("".join(map(cell, it)) for it in rows),
    ]
    return f'<div class="table"><table>{"".join(f"<tr>{it}</tr>" for it in lines)}</table></div>'


def _data(result: Result) -> str:
    scale = float(result["options"]["scale"])
    words = [result.get("data", ""), f"{scale:g} of the size" * (scale != 1)]
    return ", ".join(filter(None, words))


def _targets(results: list[Result]) -> Iterator[str]:
    rows = [
        [verdict["name"], _data(it), *targets.wording(verdict)]
        for it in results
        for verdict in it.get("verdicts", ())
    ]
    if rows:
        yield "<h2>Targets</h2>"
        yield _table(["row", "data", "against its rivals", "target", ""], rows)


def _support(groups: list[Result]) -> Iterator[str]:
    """Notes are numbered, as one reason often holds for many cells."""
    reasons: dict[str, int] = {}
    columns = list(dict.fromkeys(it["mode"] for it in groups))
    workloads = list(dict.fromkeys(it["workload"] for it in groups if it["mode"] != "default"))

    def mark(loader: str, workload: str, mode: str) -> str:
        own = (it for it in groups if (it["workload"], it["mode"]) == (workload, mode))
        cells = [cell for it in own for cell in it["cells"] if cell["loader"] == loader]
        notes = {
            reasons.setdefault(it["why_not"], len(reasons) + 1) for it in cells if "why_not" in it
        }
        has_run = any("why_not" not in it for it in cells)
        return " ".join(
            ["✓" if has_run else "no" if cells else "·", *(f"[{it}]" for it in sorted(notes))]
        )

    yield "<h2>Support</h2><p>✓ ran and delivered the right samples; · was not tried.</p>"
    yield '<div class="plots">'
    for workload in workloads or dict.fromkeys(it["workload"] for it in groups):
        rows = [[name, *(mark(name, workload, it) for it in columns)] for name in LOADERS]
        yield _table([workload, *columns], (it for it in rows if set(it[1:]) != {"·"}))
    yield f"</div><ol>{''.join(f'<li>{escape(it)}</li>' for it in reasons)}</ol>"


def _plots(groups: list[Result], title: str, axis: str, values: Any, key: str) -> Iterator[str]:
    """For each workload, the groups that differ from its usual setting only along `axis`."""
    figures = []
    for workload in dict.fromkeys(it["workload"] for it in groups):
        usual, series = base_axes(workload), plot.Series()
        own = [
            it for it in groups if it["workload"] == workload and (not values or it[axis] in values)
        ]
        for group in sorted(own, key=lambda it: it[axis]):
            # Ranks share the cores, and so have fewer workers.
            free = (
                (axis, "workers") if group["mode"] == "multi-rank" and axis == "mode" else (axis,)
            )
            measured = {it["loader"]: it[key] for it in group["cells"] if it.get(key)}
            if measured and all(group[it] == usual[it] for it in _AXES if it not in free):
                series[str(group[axis])] = measured
        if len(series) > (key == "samples_per_second"):
            figures.append(plot.dots(workload, series, LOADERS))
    if figures:
        yield f'<h2>{title}</h2><div class="plots">{"".join(figures)}</div>'


def _leads(groups: list[Result]) -> Iterator[str]:
    def row(group: Result, peer: Result) -> list[str]:
        ratio, rate = peer["forebay_ratio"], peer["samples_per_second"]
        rates = [f"{ratio * rate:,.0f}", f"{peer['loader']} {rate:,.0f}", f"{ratio:.2f}x"]
        return [group["step"], _data(group), *rates, "LOST" * (ratio < 1)]

    yield "<h2>Against the closest peer</h2>"
    yield (
        "<p>Like with like: files in place, the same JPEGs in a container, JPEGs of quality 90, or "
        "decoded pixels. Where a model or a sleep sets the pace, all loaders are about equal.</p>"
    )
    rows = (row(it, peer) for it in groups if (peer := closest(it)))
    yield _table(["setting", "data", "Forebay", "peer", "ratio", ""], rows)


def _cells(results: list[Result]) -> Iterator[str]:
    figures: dict[str, Callable[[Result], str]] = {
        "samples/s": "{samples_per_second:,.0f}".format_map,
        "first batch": "{first_batch_seconds:.2f} s".format_map,
        "CPU an epoch": "{cpu_seconds:.2f} s".format_map,
        "peak memory": "{peak_megabytes:,.0f} MB".format_map,
        "fetched": lambda it: f"{it['bytes_fetched'] / 1e6:,.1f} MB",
        "samples": "{samples:,}".format_map,
    }
    yield "<h2>Every cell</h2>"
    for result in (it for it in results if "cells" in it):
        rows = (
            [it["loader"], it.get("version", "")]
            + ([it["why_not"]] if "why_not" in it else [show(it) for show in figures.values()])
            for it in result["cells"]
        )
        title, table = result.get("step") or result["row"], _table(["", "version", *figures], rows)
        yield f"<details><summary>{escape(title)}</summary>{table}</details>"


def page(document: Result) -> str:
    results, rate = document["results"], "samples_per_second"
    groups = [it for it in results if "mode" in it]
    parts = [
        "<h1>Forebay beside its peers</h1>",
        f"<p>Forebay {escape(document['version'])} on {document['cores']} cores, "
        f"{escape(document['system'])}. Rates are samples per second over whole epochs, and scales "
        "are logarithmic.</p>",
        *_targets(results),
    ]
    if groups:
        parts += [
            *_support(groups),
            *_plots(groups, "Speed by workers", "workers", None, rate),
            *_plots(groups, "Speed by batch size", "batch_size", None, rate),
            *_plots(
                groups,
                "Seconds to the first batch",
                "mode",
                ("default", "remote"),
                "first_batch_seconds",
            ),
            *_plots(groups, "Local against remote and cold", "mode", ("default", "remote"), rate),
            *_plots(groups, "Filtering", "mode", ("default", "filtering"), rate),
            *_plots(groups, "One rank against two", "mode", ("default", "multi-rank"), rate),
            *_leads(groups),
        ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>forebay bench</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f"{''.join([*parts, *_cells(results)])}</html>"
    )
