"""The command line of `forebay bench`."""

import argparse
import contextlib
import importlib
import json
import math
import sys
import tempfile
from pathlib import Path

import forebay
from forebay.bench.data import Data
from forebay.bench.loaders import PEERS
from forebay.bench.workloads import CONSUMERS, MODES, WORKLOADS

SUITES = {
    "quick": "matrix",
    "matrix": "matrix",
    "targets": "targets",
    "recipes": "recipes",
    "accuracy": "accuracy",
    "index": "listing",
    "memory": "memory",
    "ranks": "ranks",
    "scale": "scale",
    "agreement": "agreement",
    "checkpoints": "checkpoints",
    "mounts": "mounts",
    "trace": "tracing",
    "lifetimes": "lifetimes",
    "startup": "startup",
}
_QUICK = {"scale": 0.1, "repeats": 1, "turn_seconds": 0.3, "epoch_limit": 15}
_THOROUGH = {"scale": 1.0, "repeats": 3, "turn_seconds": 1.0, "epoch_limit": 600}


def _count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} is negative")
    return int(text)


def _positive(text: str) -> int:
    return int(_amount(str(int(text))))


def _amount(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return float(text)


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).absolute()


def _bucket(text: str) -> str:
    if not text.startswith("s3://"):
        raise argparse.ArgumentTypeError(
            f"{text} is no s3:// URL, which is all that some peers read"
        )
    return text


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "forebay bench", description="Measure Forebay beside its peers"
    )
    add = parser.add_argument
    add(
        "suite",
        nargs="?",
        default="quick",
        choices=SUITES,
        metavar="SUITE",
        help=f"one of {', '.join(SUITES)} (default: quick)",
    )
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="gets JSON, CSV and a report; a run is continued from it",
    )
    add("--json", action="store_true", help="print the results as JSON")
    add(
        "--only",
        nargs="+",
        metavar="NAME",
        help="outside the matrix: just these rows or contenders",
    )

    add = parser.add_argument_group("data; without a folder, stand-ins are generated").add_argument
    add("--photos", type=_folder, metavar="DIR", help="an image folder of photos")
    add("--cifar10", type=_folder, metavar="DIR", help="CIFAR-10 as an image folder")
    add("--coco", type=_folder, metavar="DIR", help="holds val2017 and annotations")
    add(
        "--bucket",
        type=_bucket,
        metavar="URL",
        help="takes the loaders' remote data, in place of MinIO",
    )
    add(
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="keeps the prepared data (default: data in --out)",
    )
    add("--scale", type=_amount, metavar="X", help="multiplies the datasets' sizes")

    add = parser.add_argument_group(
        "the matrix; every combination of what is named is run"
    ).add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--modes", nargs="+", choices=MODES, metavar="NAME", help=", ".join(MODES))
    add("--batch-sizes", nargs="+", type=_positive, metavar="N")
    add("--workers", nargs="+", type=_count, metavar="N", help="of each rank")
    add("--consumers", nargs="+", choices=CONSUMERS, metavar="NAME", help=", ".join(CONSUMERS))
    add("--peers", nargs="*", choices=PEERS, metavar="NAME", help=", ".join(PEERS))

    add = parser.add_argument_group("timing").add_argument
    add("--repeats", type=_positive, metavar="N", help="timed turns of each contender")
    add("--turn-seconds", type=_amount, metavar="S", help="short epochs are repeated for this long")
    add("--epoch-limit", type=_amount, metavar="S", help="a loader that needs longer is given up")
    parser.set_defaults(**_QUICK if parser.parse_args().suite == "quick" else _THOROUGH)
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    from forebay.bench.results import Folder, document

    suite = importlib.import_module(f"forebay.bench.{SUITES[arguments.suite]}")
    real = {it: getattr(arguments, it) for it in ("photos", "cifar10", "coco")}
    options = {it: str(getattr(arguments, it)) for it in (*real, *_QUICK, "bucket", "peers")}
    folder = arguments.out and Folder(arguments.out, arguments.suite, options)
    arguments.done = folder.done() if folder else set()
    results = []
    with contextlib.ExitStack() as stack:
        work_dir = arguments.work_dir or (arguments.out and arguments.out / "data")
        work_dir = work_dir or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="forebay-bench-")
        )
        data = Data(Path(work_dir).absolute(), real, arguments.scale, arguments.bucket)
        for result in stack.enter_context(contextlib.closing(suite.run(data, arguments))):
            results.append(result)
            if folder:
                folder.add(result)
            print(suite.describe(result), file=sys.stderr if arguments.json else None, flush=True)
    if folder:
        folder.write()
        print(f"the report is {arguments.out / 'report.html'}", file=sys.stderr)
    if arguments.json:
        print(json.dumps(document(results), indent=2))


if __name__ == "__main__":
    try:
        main()
    except ModuleNotFoundError as error:
        sys.exit(f"error: this benchmark needs {error.name}; install forebay[bench]")
    except (OSError, forebay.ForebayError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
