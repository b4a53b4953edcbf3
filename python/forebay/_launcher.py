"""What torch.distributed and the job's launcher say about this process."""

import os
import sys
from typing import Any

# torchrun and Ray Train, DeepSpeed, Open MPI, MPICH and Slurm.
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_NTASKS_PER_NODE",
)
_RANKS_AND_SIZES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_USUAL_RANKS_PER_NODE = 8


def distributed() -> Any:
    """torch.distributed, if the job has set it up."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def rank_and_size() -> tuple[int | None, int]:
    """The rank is unknown where a launcher sets only the size, until the process group exists."""
    if module := distributed():
        return module.get_rank(), module.get_world_size()
    for rank, size in _RANKS_AND_SIZES:
        if known := _number(size):
            return _number(rank) if known > 1 else 0, known
    return 0, 1


def local_ranks() -> int:
    """How many processes of this job share this machine; an upper guess if nobody says."""
    return _number(*_LOCAL_SIZES) or min(rank_and_size()[1], _USUAL_RANKS_PER_NODE)


def node_count() -> int | None:
    """Only from what is equal on all ranks, as nodes may differ in their number of ranks."""
    size = rank_and_size()[1]
    if size > 1 and _number(*_LOCAL_SIZES) == size:
        return 1
    return _number("GROUP_WORLD_SIZE")


def first_said(group: Any, key: str, own: str) -> str:
    """What the first rank to come has said, through the group's store, so that none waits."""
    # The store outlives a restart of the ranks.
    key = f"forebay/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{key}"
    return str(group.get_group_store().compare_set(key, "", own).decode())


def _number(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)
