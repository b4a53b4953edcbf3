"""Images and captions from tar shards, as img2dataset writes them: python clip.py SHARDS"""

import sys

import torch

import forebay
from forebay import transforms as T


def tokenize(texts: list[str]) -> torch.Tensor:
    """Stands in for open_clip's tokenizer, or for one of Hugging Face's with its arguments."""
    return torch.tensor([list(it.encode()[:77].ljust(77, b"\0")) for it in texts])


pairs = forebay.Dataset(sys.argv[1]).filter("similarity >= 0.3")
steps = [
    T.RandomResizedCrop(224, scale=(0.9, 1.0), interpolation="bicubic"),
    T.Normalize((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),
]
loader = forebay.Loader(pairs, 16, shuffle=True, transform=steps, tokenizer=tokenize)
for images, tokens in loader:
    print(tuple(images.shape), tuple(tokens.shape))
print(loader.stats())
