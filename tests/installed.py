"""Installs Forebay into a clean environment and runs the README there: python installed.py WHAT

WHAT is anything that pip takes, such as a wheel, an sdist or git+file:///path/to/checkout.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

README = Path(__file__).parent.parent / "README.md"
C_RUNTIME = {"ld-linux", "libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libutil"}
WITHOUT_TORCH = """
import importlib.util, forebay
assert importlib.util.find_spec("torch") is None
((images, labels),) = forebay.Loader(forebay.Dataset("imagenet/val"), 8, output="numpy")
assert images.shape == (8, 3, 300, 400) and labels.tolist() == [0] * 4 + [1] * 4
"""
MODEL = """
import torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.Adam(model.parameters())
"""


def main(what, folder):
    def run(*command):
        variables = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache")}
        return subprocess.check_output(command, cwd=folder, env=variables, text=True)

    for split in ("train", "val"):
        for number in range(8):
            path = folder / f"imagenet/{split}/class-{number % 2}/{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.effect_noise((400, 300), 40).convert("RGB").save(path)
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "venv", "venv")
    subprocess.run([python, "-m", "pip", "install", "--quiet", what], check=True)

    (module,) = folder.glob("venv/lib/*/site-packages/forebay/_native*.so")
    needed = re.findall(r"NEEDED.*\[(ld-linux|\w+)", run("readelf", "--dynamic", module))
    assert "libc" in needed, needed
    assert set(needed) <= C_RUNTIME, needed
    run(python, "-c", WITHOUT_TORCH)
    assert "samples   8" in run(folder / "venv/bin/forebay", "info", "imagenet/train")

    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", python, "torch"], check=True
    )
    examples = "".join(re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL))
    run(python, "-c", MODEL + examples.replace("s3://bucket/", ""))
    assert "0" in run(folder / "venv/bin/forebay", "checkpoint", "list", "run-7")
    print(f"{what} imports without torch, needs only {', '.join(needed)}, and runs the README")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
