"""Input past a stated limit is refused by a process that has little memory and CPU time."""

import json
import os
import struct
import subprocess
import sys
import tarfile
import zipfile

import pytest

from commands import FOREBAY
from images import encode, photo

ADDRESS_SPACE = 2 << 30
CPU_SECONDS = 10
# Each arena and each thread of OpenBLAS reserves addresses, and they grow with the cores.
FEW_RESERVATIONS = {"MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1"}
HUGE = 4 << 30


def refusal(*command, status):
    caps = ["prlimit", f"--as={ADDRESS_SPACE}", f"--cpu={CPU_SECONDS}", "--core=0"]
    environment = {**os.environ, **FEW_RESERVATIONS}
    done = subprocess.run([*caps, *command], capture_output=True, text=True, env=environment)
    assert done.returncode == status, done.stderr
    return done.stderr


def raised_by(expression, path):
    code = f"import sys, forebay; path = sys.argv[1]; {expression}"
    return refusal(sys.executable, "-c", code, path, status=1).splitlines()[-1]


def sparse_file(path, head, size=None):
    path.write_bytes(head)
    os.truncate(path, size or len(head))
    return path


def cases(table):
    return pytest.mark.parametrize(("content", "cause"), table.values(), ids=table)


def jpeg_claiming(side):
    file = encode(photo(16, 16))
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", side, side) + file[at + 4 :]


def jpeg_of_scans(count):
    file = encode(photo(16, 16), progressive=True)
    first = file.index(b"\xff\xda")
    return file[:first] + file[first : file.index(b"\xff\xc4", first)] * count + b"\xff\xd9"


@cases(
    {
        "pixels": ((jpeg_claiming(65_000),), "65000 x 65000 pixels; the limit"),
        "scans": ((jpeg_of_scans(10_000),), "more than 500 scans"),
        "bytes": ((jpeg_claiming(16), HUGE), "the limit"),
    }
)
def test_a_jpeg(tmp_path, content, cause):
    sparse_file(tmp_path / "a.jpg", *content)
    load = "list(forebay.Loader(forebay.Dataset(path), 1, output='numpy', threads=1))"
    assert cause in raised_by(load, tmp_path)


def member(name, size=0, kind=tarfile.REGTYPE):
    header = tarfile.TarInfo(name)
    header.size, header.type = size, kind
    return header.tobuf(tarfile.GNU_FORMAT)


@cases(
    {
        "long name": ((member("a", HUGE, tarfile.GNUTYPE_LONGNAME), 2 * HUGE), "over 1 MiB"),
        "pax header": ((member("a", HUGE, tarfile.XHDTYPE), 2 * HUGE), "over 1 MiB"),
        "member": ((member("a.json", 1 << 62), 10240), "cut short"),
        "fields": ((b"".join(member(f"a.{n}") for n in range(300)),), "more than 256 fields"),
    }
)
def test_a_tar_shard(tmp_path, content, cause):
    assert cause in raised_by("forebay.Dataset(path)", sparse_file(tmp_path / "a.tar", *content))


def lines(rows):
    return "\n".join(json.dumps({"path": "a.jpg", **row}) for row in rows).encode()


@cases(
    {
        "bytes": (("a.csv", b"path\n", 17 << 30), "the limit is 17179869184"),
        "CSV columns": (("a.csv", b"path" + b"," * 10**6 + b"\na.jpg"), "more than 16384 columns"),
        "CSV cells": (("a.csv", b"path" + b"," * 10**4 + b"\na.jpg" * 10**5), "mostly empty"),
        "JSON columns": (
            ("a.jsonl", lines({"a": {n: 1}} for n in range(50_000))),
            "more than 16384 columns",
        ),
        "JSON cells": (("a.jsonl", lines({n % 16_000: 1} for n in range(50_000))), "mostly empty"),
        "JSON cells in a list": (
            ("a.jsonl", lines([{"a": [{n % 10_000: 1} for n in range(100_000)]}])),
            "mostly empty",
        ),
        "JSON depth": (("a.jsonl", b'{"a":' * 10**6), "line 1 is not one JSON object"),
    }
)
def test_a_manifest(tmp_path, content, cause):
    name, *content = content
    assert cause in raised_by("forebay.Dataset(path)", sparse_file(tmp_path / name, *content))


def npy(header, claimed=None):
    return b"\x93NUMPY\2\0" + struct.pack("<I", claimed or len(header)) + header


@cases(
    {
        "header": (npy(b"{}", claimed=2**32 - 1), "header has over 1024 bytes"),
        "nesting": (npy(b"{" * 200), "array of numbers"),
        "shape": (
            npy(b"{'descr': '<u2', 'fortran_order': False, 'shape': (1099511627776, 9)}"),
            "cut short",
        ),
    }
)
def test_an_array(tmp_path, content, cause):
    assert cause in raised_by("forebay.Dataset(path)", sparse_file(tmp_path / "a.npy", content))


def test_a_megatron_index(tmp_path):
    sparse_file(tmp_path / "a.idx", b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 1 << 60, 1 << 60))
    tokens = sparse_file(tmp_path / "a.bin", bytes(64))
    assert "cut short" in raised_by("forebay.Tokens(path, 4, documents=True)", tokens)


def text(value):
    return b"X" + struct.pack("<I", len(value)) + value


def sizes(*values):
    return b"(" + b"".join(b"\x8a\x08" + struct.pack("<q", it) for it in values) + b"t"


def one_value_repeated(count):
    storage = b"(" + text(b"storage") + b"ctorch\nByteStorage\n" + text(b"0") + b"NK\1tQ"
    view = storage + b"K\0" + sizes(count) + sizes(0) + b"\x89}"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + view + b"tR"


def torch_file(path, pickle):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\2" + pickle + b".")
        archive.writestr("archive/data/0", b"\0")
    return path


def export_refusal(path):
    return refusal(*FOREBAY, "checkpoint", "export", path, path.with_name("out"), status=2)


@cases(
    {
        "text": (b"X\xff\xff\xff\xff", "usual format"),
        "depth": (b"N" + b"\x85" * 10**6, "holds itself"),
        "doubling": (b"N" + b"q\0h\0\x86" * 60, "holds itself"),
        "names": (b"}" + text(b"k" * 10**6) + b"](" + b"]" * 10**5 + b"es", "names are too long"),
        "view": (b"}" + text(b"a") + one_value_repeated(1 << 40) + b"s", "more than is stored"),
    }
)
def test_a_pickle(tmp_path, content, cause):
    assert cause in export_refusal(torch_file(tmp_path / "a.pt", content))


def test_an_archive_whose_record_claims_more_than_the_file(tmp_path):
    path = torch_file(tmp_path / "a.pt", b"N")
    file = bytearray(path.read_bytes())
    struct.pack_into("<II", file, file.index(b"PK\1\2") + 20, 2**32 - 2, 2**32 - 2)
    path.write_bytes(file)
    assert "no valid directory" in export_refusal(path)


def aliases(levels, value):
    return "a0: &a0 1\n" + "".join(
        f"a{n + 1}: &a{n + 1} {value(f'*a{n}')}\n" for n in range(levels)
    )


@cases(
    {
        "bytes": ("a: " + "b" * (5 << 20), "at most 4194304"),
        "depth": ("a:\n" + "- " * 10**6, "nested too deeply"),
        "depth of aliases": (
            aliases(100, lambda it: "[" * 60 + it + "]" * 60),
            "nested too deeply",
        ),
        "aliases of lists": (aliases(60, lambda it: f"[{it}, {it}]"), "stand for too much"),
        "aliases of text": (f"a: &a {'b' * 10**6}\nc: [{'*a,' * 10**5}]", "stand for too much"),
        "indent": (" " * 10**6 + "volumes: ['src=ab,dst=/c']", "indented too far"),
        "entries": ("volumes:\n" + "- src=ab,dst=/c\n" * 1001, "more than 1000 entries"),
    }
)
def test_a_volume_config(tmp_path, content, cause):
    config = sparse_file(tmp_path / "a.yaml", content.encode())
    assert cause in refusal(*FOREBAY, "volume", "render", "--to", "determined", config, status=2)
