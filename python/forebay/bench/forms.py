"""The forms that a workload is stored in, besides its folder."""

import io
import json
import subprocess
import sys
import tarfile
from collections.abc import Iterable
from pathlib import Path

from forebay.bench import records
from forebay.bench.data import Data
from forebay.bench.workloads import INSTANCES, Workload

COMMON_FORMS = ("files", "decoded", "tars", "pack", "pack-90")
"""Those that no peer's library is needed to write."""


def stored(data: Data, workload: Workload, form: str) -> Path:
    folder = data.folder(workload)
    if form in ("files", "decoded"):
        return folder
    if form == "tars":
        return data.prepared(f"{folder.name}-tars", lambda to: _write_tars(workload, folder, to))
    source = folder / INSTANCES if workload.has_boxes else folder
    options = ["--quality", "90"] if form == "pack-90" else []
    return data.prepared(f"{folder.name}-{form}", lambda to: pack(source, to, *options))


def pack(source: Path, to: Path, *options: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "forebay", "pack", source, to, *options],
        stdout=subprocess.DEVNULL,
        check=True,
    )


def write_tar(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as shard:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))


def _write_tars(workload: Workload, folder: Path, to: Path) -> None:
    """Without an index, as shards for WebDataset are."""
    field = "json" if workload.has_boxes else "cls"
    for number, shard in enumerate(records.shards(workload, folder)):
        members = (
            member
            for path, note in shard
            for member in (
                (f"{path.stem}.jpg", path.read_bytes()),
                (f"{path.stem}.{field}", json.dumps(note).encode()),
            )
        )
        write_tar(to / f"{number:06}.tar", members)
