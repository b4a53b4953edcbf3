"""A private Ray cluster on this machine."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def ray_cluster(nodes: int, cpus_per_node: int) -> Iterator[str]:
    """Gives its address. Use it in a process that has not imported Ray."""
    # A short path, as Ray puts sockets there.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        with mock.patch.dict(os.environ, variables):
            from ray.cluster_utils import Cluster

            cluster = Cluster()
            try:
                for node in range(nodes):
                    cluster.add_node(
                        num_cpus=cpus_per_node,
                        node_ip_address=f"127.0.0.{node + 1}",
                        include_dashboard=False,
                        object_store_memory=2**30,
                    )
                os.environ["RAY_ADDRESS"] = cluster.address
                yield cluster.address
            finally:
                import ray

                ray.shutdown()
                cluster.shutdown()
