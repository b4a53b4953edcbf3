"""Next-token training on a blend: python language.py WEB_TOKENS CODE_TOKENS"""

import sys

import torch

import forebay

LENGTH, VOCABULARY, END_OF_TEXT = 128, 50_257, 50_256
web, code = (
    forebay.Tokens(it, LENGTH + 1, "uint16", stride=LENGTH, eos=END_OF_TEXT) for it in sys.argv[1:]
)
blend = forebay.mix([web, code], weights=[0.7, 0.3])
loader = forebay.Loader(blend, 4, shuffle=True, samples_per_epoch=12)
words, places = torch.nn.Embedding(VOCABULARY, 8), torch.nn.Embedding(LENGTH, 8)
for tokens, positions in loader:
    # Positions start again with each document, whose first token cannot be predicted.
    targets = tokens[:, 1:].masked_fill(positions[:, 1:] == 0, -100)
    logits = (words(tokens[:, :-1]) + places(positions[:, :-1])) @ words.weight.T
    print(f"loss {torch.nn.functional.cross_entropy(logits.mT, targets):.2f}")
print(loader.stats())
