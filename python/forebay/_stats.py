"""Where a loader's time went."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """Totals since the loader was made. Print it for a summary.

    The four kinds of work are summed over the threads, and include batches made ahead.
    `wait_seconds` is the time that the loop waited for batches: near zero, the loader keeps up.
    `bytes_fetched` came from a slow store and not the node cache, for any loader of this dataset.
    """

    samples: int
    batches: int
    skipped: int
    bytes_read: int
    bytes_fetched: int
    threads: int
    wait_seconds: float
    storage_seconds: float
    decode_seconds: float
    transform_seconds: float
    python_seconds: float
    cache_enabled: bool
    cache_hits: int
    cache_bytes: int
    cache_needed_bytes: int
    cache_allowed_bytes: int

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
        return (
            f"{self.samples:,} samples in {self.batches:,} batches, {self.skipped:,} skipped, "
            f"{_megabytes(self.bytes_read)} read, {_megabytes(self.bytes_fetched)} fetched\n"
            f"the loop waited {self.wait_seconds:.2f} s\n"
            f"work on {self.threads} threads: {shares}\n"
            f"decoded cache: {cache}"
        )


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
