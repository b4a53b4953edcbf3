"""The table of the files that frameworks write, as Markdown.

Each job is traced three times: as it is, with a model four times as large, and with four times the
data. So how a row grows is measured too.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from forebay.bench.data import Data
from forebay.bench.workloads import PHOTOS

JOBS = ("DataLoader", "DALI", "Transformers", "DeepSpeed", "torch.compile", "Forebay")
TRACE = (sys.executable, "-m", "forebay", "trace", "-q")
FACTOR, SAMPLES = 4, 256
HEAD = (
    "job | phase | class | files | alive | written | peak live | life p50 | model 4x | data 4x | "
    "largest file"
)


def run_job(data: Data, name: str, size: int, amount: int, under: Sequence[str | Path]) -> None:
    """Runs it below the command `under`, with empty caches, and deletes what it has written."""
    photos = data.folder(dataclasses.replace(PHOTOS, samples=SAMPLES * amount)).absolute()
    with tempfile.TemporaryDirectory(dir=data.work_dir.absolute(), prefix="job-") as home:
        Path(home, "tmp").mkdir()
        Path(home, "forebay.toml").write_text("")
        variables = {
            "HOME": home,
            "TMPDIR": f"{home}/tmp",
            "XDG_CACHE_HOME": f"{home}/.cache",
            "HF_HOME": f"{home}/.cache/huggingface",
            "FOREBAY_CONFIG": f"{home}/forebay.toml",
            "HF_HUB_OFFLINE": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "DS_ACCELERATOR": "cpu",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        job = [sys.executable, "-m", "forebay.bench.jobs", name, *map(str, (size, amount, photos))]
        done = subprocess.run(
            [*under, *job], cwd=home, env=os.environ | variables, capture_output=True, text=True
        )
    if done.returncode:
        raise OSError(f"the {name} job has failed:\n{done.stderr[-3000:]}")


def _rows(data: Data, name: str, size: int, amount: int) -> dict[Any, dict[str, Any]]:
    path = data.work_dir.absolute() / f"{name}-{size}-{amount}.json"
    outputs = [f"--json={path}", f"--html={path.with_suffix('.html')}"]
    run_job(data, name, size, amount, [*TRACE, "--exact", "--phase=preparation", *outputs, "--"])
    trace = json.loads(path.read_text())
    rows = {(it["name"], it["class"], it["medium"]): it for it in trace["by_phase"]}
    for file in sorted(trace["files"], key=lambda it: it.get("allocated", it["size"])):
        rows[file["phase"], file["class"], file["medium"]]["largest"] = Path(file["path"]).name
    return rows


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    for number, name in enumerate(it for it in JOBS if it in (arguments.only or JOBS)):
        rows, *larger = (_rows(data, name, *it) for it in ((1, 1), (FACTOR, 1), (1, FACTOR)))
        for key, row in rows.items():
            grown = [it.get(key, {}).get("written", 0) for it in larger]
            row["growth"] = [it / row["written"] if row["written"] else None for it in grown]
        yield {"job": name, "is_first": number == 0, "rows": list(rows.values())}


def _bytes(count: int) -> str:
    unit = min((len(str(count)) - 1) // 3, 3)
    return f"{count / 1000**unit:.3g} {('B', 'kB', 'MB', 'GB')[unit]}"


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def describe(result: dict[str, Any]) -> str:
    lines = [f"| {HEAD} |", "|---" * 11 + "|"] if result["is_first"] else []
    for row in result["rows"]:
        name = row["largest"]
        cells = [
            result["job"],
            row["name"],
            row["class"] + ", in memory" * (row["medium"] == "memory"),
            *(f"{row[it]:,}" for it in ("files", "alive")),
            *(_bytes(row[it]) for it in ("written", "peak_live_bytes")),
            _seconds(row["lifetime_p50"]),
            *("" if it is None else f"{it:.1f}x" for it in row["growth"]),
            f"`{name if len(name) <= 32 else '…' + name[-24:]}`",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
