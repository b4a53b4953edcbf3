"""What the job's launcher says about this machine."""

import os
import sys

# torchrun and Ray Train, DeepSpeed, Open MPI, MPICH and Slurm.
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_NTASKS_PER_NODE",
)
_WORLD_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_USUAL_RANKS_PER_NODE = 8


def local_ranks() -> int:
    """How many processes of this job share this machine; an upper guess if nobody says."""
    if known := _first_count(_LOCAL_SIZES):
        return known
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        world_size = int(distributed.get_world_size())
    else:
        world_size = _first_count(_WORLD_SIZES) or 1
    return min(world_size, _USUAL_RANKS_PER_NODE)


def _first_count(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)
