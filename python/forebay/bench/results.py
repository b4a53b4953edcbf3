"""A folder of results, which is written anew after each step so that a run can be continued."""

import csv
import io
import json
import platform
from pathlib import Path
from typing import Any

import forebay
from forebay.bench import report
from forebay.bench.case import cores

_COLUMNS = [
    *("suite", "step", "workload", "data", "mode", "batch_size", "workers", "consumer"),
    *("loader", "version", "samples", "samples_per_second", "forebay_ratio"),
    *("first_batch_seconds", "cpu_seconds", "peak_megabytes", "bytes_fetched", "why_not"),
]


def document(results: list[dict[str, Any]]) -> dict[str, Any]:
    machine = {"cores": cores(), "system": f"{platform.system()} {platform.machine()}"}
    return {"version": forebay.__version__, **machine, "results": results}


class Folder:
    def __init__(self, path: Path, suite: str, options: dict[str, Any]) -> None:
        """A step counts as done only if it was measured with the same `options`."""
        self._path, self._tags = path, {"suite": suite, "options": options}
        path.mkdir(parents=True, exist_ok=True)
        earlier = path / "results.json"
        try:
            results = json.loads(earlier.read_bytes())["results"] if earlier.exists() else []
            self._results = [it for it in results if "step" in it or it["suite"] != suite]
        except (ValueError, KeyError, TypeError):
            raise FileExistsError(
                f"{earlier} is not from forebay bench; choose another --out"
            ) from None

    def done(self) -> set[str]:
        own = (it for it in self._results if self._tags.items() <= it.items())
        return {it["step"] for it in own}

    def add(self, result: dict[str, Any]) -> None:
        if "step" in result:
            self._results = [it for it in self._results if it.get("step") != result["step"]]
        self._results.append(self._tags | result)
        self.write()

    def write(self) -> None:
        whole, table = document(self._results), io.StringIO()
        writer = csv.DictWriter(table, _COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(it | cell for it in self._results for cell in it.get("cells", ()))
        files = {
            "results.json": json.dumps(whole, indent=1),
            "results.csv": table.getvalue(),
            "report.html": report.page(whole),
        }
        for name, text in files.items():
            unfinished = self._path / f"{name}.unfinished"
            unfinished.write_text(text, encoding="utf-8")
            unfinished.replace(self._path / name)
