"""Kills a job again and again, at random moments: python kills.py FOLDER SEED ROUNDS

The ranks are forked from this process, which has imported torch once.
"""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from commands import command
from forebay import Checkpointer
from forebay.bench.servers import free_port
from nodes import Node, eventually

VICTIMS = ["trainer", "persister", "both", "node"]
fork = multiprocessing.get_context("fork")


def train(url, rank, nodes, port, seed, marks, last_step):
    """`marks` are the steps that this rank has restored, copied and been told are durable."""
    os.environ |= {"FOREBAY_CONFIG": str(nodes[rank].config), "GLOO_SOCKET_IFNAME": "lo"}
    if nodes[1:]:
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=len(nodes))
    chance, state = (
        random.Random(seed),
        {"shared": torch.zeros(3 << 20), "own": torch.zeros(1 << 20)},
    )
    checkpoints = Checkpointer(url, keep=2, persist_interval=chance.choice([0, 0, 0.05]))
    restored = checkpoints.restore(state) or 0
    assert (state["shared"] == restored).all()
    assert (state["own"] == restored * (rank + 2)).all()
    marks[0] = restored
    for step in itertools.count(restored + 1):
        state["shared"].fill_(step), state["own"].fill_(step * (rank + 2))
        checkpoints.save(step, state)
        marks[1] = step
        if chance.random() < 0.2:
            checkpoints.wait()
            assert checkpoints.durable_step == step
        marks[2] = checkpoints.durable_step or 0
        if last_step and step == restored + last_step:
            return


def start(url, nodes, seed, least, last_step=None):
    port, marks = free_port(), [fork.RawArray("q", [-1, 0, 0]) for _ in nodes]
    arguments = [(url, rank, nodes, port, seed, own, last_step) for rank, own in enumerate(marks)]
    ranks = [fork.Process(target=train, args=it, daemon=True) for it in arguments]
    for rank in ranks:
        rank.start()
    eventually(lambda: all(own[0] >= 0 for own in marks) or any(rank.exitcode for rank in ranks))
    (restored,) = {own[0] for own in marks}
    assert restored >= least, f"step {least} was promised, but {restored} is restored"
    return ranks, marks


def torment(url, nodes, chance, rounds):
    copied = durable = 0
    for number in range(rounds):
        ranks, marks = start(url, nodes, chance.random(), max(copied, durable))
        victim, node = VICTIMS[number % len(VICTIMS)], chance.choice(nodes)
        time.sleep(chance.uniform(0, 0.4))
        if victim == "persister":
            node.signal_persisters(signal.SIGKILL)
            before = max(own[1] for own in marks)
            eventually(lambda marks=marks, before=before: marks[0][2] > before)
        assert all(rank.is_alive() for rank in ranks)
        for rank in ranks:
            os.kill(rank.pid, signal.SIGSTOP)
        for rank in ranks:
            rank.kill()
        if victim == "both":
            node.kill_persisters()
        for rank in ranks:
            rank.join()
        copied = max(min(own[1] for own in marks), marks[0][0])
        durable = max(durable, *(own[2] for own in marks))
        if victim == "node":
            for lost in chance.choice([nodes, [node]]):
                lost.lose()
            copied = 0
        assert all(len(it.buffers()) <= 10 for it in nodes)
    for is_last in (False, True):
        ranks, _ = start(url, nodes, 0, max(copied, durable), last_step=2)
        assert [rank.join() or rank.exitcode for rank in ranks] == [0] * len(ranks)
        eventually(lambda: all(node.is_clean() for node in nodes))
        # Earlier jobs' persisters have ended, so this one's has swept up after them.
        if is_last:
            assert len(command("checkpoint", "verify", url)["checkpoints"]) == 2
            assert len([it for it in url.glob("step-*/**/*") if it.is_file()]) == 2 + 4 * len(nodes)


def main(folder, seed, rounds):
    torch.set_num_threads(1)
    nodes = []
    try:
        for name in ("first", "second"):
            (folder / name).mkdir(parents=True)
            nodes.append(Node(folder / name))
            nodes[-1].configure(grace=2, rank_timeout=3)
        for count in (1, 2):
            torment(folder / f"run-{count}", nodes[:count], random.Random(seed), rounds // 2)
    finally:
        for child in multiprocessing.active_children():
            child.kill()
        for node in nodes:
            node.lose(), shutil.rmtree(node.memory)
    print(f"{rounds} kills lost nothing")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]), int(sys.argv[3]))
