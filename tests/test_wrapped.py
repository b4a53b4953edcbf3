"""Map-style Python datasets, on the loader's threads and through DataLoader's workers."""

import itertools
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import forebay
from nodes import eventually

pytestmark = pytest.mark.filterwarnings(
    "ignore:This (DataLoader will|process .* is multi-threaded)"
)


class Numbers:
    def __len__(self):
        return 30

    def __getitem__(self, number):
        return {"pair": (number, np.full(2, number, np.float32)), "seed": forebay.sample_seed()}


@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 4}, {"repeats": 2}])
def test_order_split_and_seeds_are_those_of_a_native_dataset(photos, ranks):
    seeds = {"transform": lambda _: forebay.sample_seed(), "fields": ["row", "image"]}
    native = forebay.Loader(photos, 4, True, 5, **seeds, **ranks)
    wrapped = forebay.Loader(forebay.wrap(Numbers()), 4, True, 5, threads=3, **ranks)
    sampler = forebay.BatchSampler(range(30), 4, True, 5, **ranks)
    assert len(native) == len(wrapped) == len(sampler)
    for _ in range(2):
        for (rows, seeds), batch, numbers in zip(native, wrapped, sampler, strict=True):
            assert rows.tolist() == batch["pair"][0].tolist() == numbers
            assert torch.equal(batch["pair"][1][:, 1], rows.float())
            assert torch.equal(batch["seed"], seeds)
    assert wrapped.stats().batches == 2 * len(wrapped)


def threaded():
    loader = forebay.Loader(forebay.wrap(range(30), list), 4, True)
    return loader, lambda: iter(loader)


def in_workers(**options):
    sampler = forebay.BatchSampler(range(30), 4, True)
    loader = DataLoader(range(30), batch_sampler=sampler, collate_fn=list, **options)
    return sampler, lambda: sampler.follow(loader)


@pytest.mark.parametrize(
    "make",
    [
        threaded,
        in_workers,
        lambda: in_workers(num_workers=2),
        lambda: in_workers(num_workers=2, persistent_workers=True),
    ],
)
def test_it_resumes_at_the_next_unseen_sample(make):
    order, epoch = make()
    stream = [(batch, order.state_dict()) for _ in range(3) for batch in epoch()]
    assert sorted(it for batch, _ in stream[8:16] for it in batch) == [*range(30)]
    order, epoch = make()
    for done in (1, 7, 8, 11):
        order.load_state_dict(stream[done - 1][1])
        rest = itertools.chain.from_iterable(epoch() for _ in range(2))
        assert list(itertools.islice(rest, 9)) == [it[0] for it in stream[done : done + 9]]


def test_a_sampler_that_is_not_followed_gives_no_wrong_state():
    sampler = forebay.BatchSampler(range(30), 4, True)
    next(iter(DataLoader(range(30), batch_sampler=sampler)))
    with pytest.raises(RuntimeError, match=r"sampler\.follow"):
        sampler.state_dict()
    with pytest.raises(ValueError, match="must have this sampler"):
        sampler.follow(DataLoader(range(30), 4))


def test_an_exception_reaches_the_loop_and_the_threads_end():
    before = threading.active_count()
    with pytest.raises(KeyError) as caught:
        list(forebay.Loader(forebay.wrap({0: 1, 1: 2, 5: 3}), 1))
    assert caught.value.__notes__ == ["raised while loading sample 2"]
    eventually(lambda: threading.active_count() <= before)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"forebay\.wrap takes any other"):
        forebay.Loader([1, 2], 1)
    with pytest.raises(TypeError, match="lacks __len__ or __getitem__"):
        forebay.wrap(iter([]))
    with pytest.raises(ValueError, match="makes its own samples"):
        forebay.Loader(forebay.wrap([1]), 1, transform=abs)
