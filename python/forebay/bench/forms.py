"""The forms that a workload is stored in, besides its folder."""

import io
import random
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Literal

import forebay
from forebay.bench.workloads import INSTANCES, Data, Workload

Form = Literal["files", "tars", "pack", "pack-90"]

_SAMPLES_PER_TAR = 250


def stored(data: Data, workload: Workload, form: Form) -> Path:
    folder = data.folder(workload)
    source = folder / INSTANCES if workload.has_boxes else folder
    if form == "files":
        return source
    if form == "tars":
        return data.prepared(f"{folder.name}-tars", lambda to: _write_tars(folder, to))
    options = ["--quality", "90"] if form == "pack-90" else []
    return data.prepared(f"{folder.name}-{form}", lambda to: pack(source, to, *options))


def pack(source: Path, to: Path, *options: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "forebay", "pack", source, to, *options],
        stdout=sys.stderr,
        check=True,
    )


def _write_tars(folder: Path, to: Path) -> None:
    """Shuffled and without an index, as shards for WebDataset are."""
    rows = forebay.Dataset(folder).index.to_pylist()
    random.Random(0).shuffle(rows)
    for first in range(0, len(rows), _SAMPLES_PER_TAR):
        with tarfile.open(to / f"{first:06}.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
            for row in rows[first : first + _SAMPLES_PER_TAR]:
                members = {"jpg": (folder / row["key"]).read_bytes(), "cls": b"%d" % row["label"]}
                for field, content in members.items():
                    member = tarfile.TarInfo(f"{row['row']}.{field}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
