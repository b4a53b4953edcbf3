"""The command line of `forebay bench`."""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import forebay
from forebay.bench import (
    accuracy,
    agreement,
    checkpoints,
    lifetimes,
    listing,
    matrix,
    memory,
    mounts,
    ranks,
    recipes,
    scale,
    tracing,
)
from forebay.bench.peers import PEERS
from forebay.bench.workloads import Data

SUITES = {
    "loader": matrix,
    "recipes": recipes,
    "accuracy": accuracy,
    "index": listing,
    "memory": memory,
    "ranks": ranks,
    "scale": scale,
    "agreement": agreement,
    "checkpoints": checkpoints,
    "mounts": mounts,
    "trace": tracing,
    "lifetimes": lifetimes,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="forebay bench", description="Measure Forebay beside its peers"
    )
    add = parser.add_argument
    add(
        "suite",
        nargs="?",
        default="loader",
        choices=SUITES,
        help="what to measure (default: loader)",
    )
    add("--photos", type=Path, metavar="DIR", help="an image folder of photos (default: stand-ins)")
    add(
        "--cifar10",
        type=Path,
        metavar="DIR",
        help="CIFAR-10 as an image folder (default: stand-ins)",
    )
    add(
        "--coco",
        type=Path,
        metavar="DIR",
        help="holds val2017 and annotations (default: stand-ins)",
    )
    add(
        "--rows",
        nargs="+",
        choices=matrix.ROWS,
        default=list(matrix.ROWS),
        metavar="ROW",
        help=f"loader rows, of: {', '.join(matrix.ROWS)}",
    )
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    add(
        "--only",
        nargs="+",
        metavar="NAME",
        help="for suites other than the loader: just these rows and contenders",
    )
    add("--batch-sizes", nargs="+", type=positive, metavar="N", help="default: each workload's own")
    add("--repeats", type=positive, default=3, metavar="N", help="timed runs of each (default: 3)")
    add("--scale", type=float, default=1.0, metavar="X", help="multiplies the datasets' sizes")
    add("--work-dir", type=Path, metavar="DIR", help="keeps the prepared data for later runs")
    add("--json", action="store_true", help="report as JSON")
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def main() -> None:
    arguments = parse()
    suite = SUITES[arguments.suite]
    with contextlib.ExitStack() as stack:
        work_dir = arguments.work_dir or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="forebay-bench-"))
        )
        real = {"photos": arguments.photos, "cifar10": arguments.cifar10, "coco": arguments.coco}
        results = []
        for result in suite.run(Data(work_dir, real, arguments.scale), arguments):
            results.append(result)
            print(
                suite.describe(result),
                file=sys.stderr if arguments.json else sys.stdout,
                flush=True,
            )
    if arguments.json:
        print(
            json.dumps(
                {"version": forebay.__version__, "cores": os.cpu_count(), "results": results},
                indent=2,
            )
        )


if __name__ == "__main__":
    try:
        main()
    except ModuleNotFoundError as error:
        sys.exit(f"error: this benchmark needs {error.name}; `make bench` installs everything")
    except (OSError, forebay.ForebayError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
