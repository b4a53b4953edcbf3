"""Where a loader's time went."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Stats:
    """Totals since the loader was made. Print it for a summary.

    The four kinds of work are summed over the threads, and include batches made ahead.
    `wait_seconds` is the time that the loop waited for batches: near zero, the loader keeps up.
    `python_steps` has the seconds of each step that runs in Python, by its name.
    `bytes_fetched` came from a slow store and not the node cache, for any loader of this dataset.
    """

    samples: int = 0
    batches: int = 0
    skipped: int = 0
    bytes_read: int = 0
    bytes_fetched: int = 0
    threads: int = 0
    wait_seconds: float = 0
    storage_seconds: float = 0
    decode_seconds: float = 0
    transform_seconds: float = 0
    python_seconds: float = 0
    python_steps: dict[str, float] = field(default_factory=dict)
    cache_enabled: bool = False
    cache_hits: int = 0
    cache_bytes: int = 0
    cache_needed_bytes: int = 0
    cache_allowed_bytes: int = 0

    def __str__(self) -> str:
        work = {
            "storage": self.storage_seconds,
            "decode": self.decode_seconds,
            "transform": self.transform_seconds,
            "Python": self.python_seconds,
        }
        total = sum(work.values()) or 1
        shares = ", ".join(f"{name} {it:.2f} s ({it / total:.0%})" for name, it in work.items())
        if self.cache_enabled:
            cache = f"{_megabytes(self.cache_bytes)}, {self.cache_hits:,} hits"
        elif self.cache_needed_bytes:
            needed, allowed = (
                _megabytes(self.cache_needed_bytes),
                _megabytes(self.cache_allowed_bytes),
            )
            cache = f"off, as it would need about {needed} and may take {allowed}"
        else:
            cache = "off"
        steps = sorted(self.python_steps.items(), key=lambda it: -it[1])
        in_python = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in steps) or "nothing"
        return (
            f"{self.samples:,} samples in {self.batches:,} batches, {self.skipped:,} skipped, "
            f"{_megabytes(self.bytes_read)} read, {_megabytes(self.bytes_fetched)} fetched\n"
            f"the loop waited {self.wait_seconds:.2f} s\n"
            f"work on {self.threads} threads: {shares}\n"
            f"in Python: {in_python}\n"
            f"decoded cache: {cache}"
        )


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
