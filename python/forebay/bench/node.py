"""What contenders find around them: a node cache of their own, and a distant S3 server."""

import contextlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psutil

from forebay.bench import records, servers
from forebay.bench.data import Data

LATENCY = 0.02


class Node:
    """It acts through this process's variables, which contenders inherit."""

    def __init__(self, data: Data, stack: contextlib.ExitStack) -> None:
        self._data, self._stack = data, stack
        self._s3: servers.S3 | None = None
        self._relay: servers.DelayRelay | None = None
        data.work_dir.mkdir(parents=True, exist_ok=True)
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=data.work_dir)))
        self._config = self.home / "forebay.toml"
        self.use_cache("cache")
        stack.enter_context(mock.patch.dict(os.environ))
        os.environ["FOREBAY_CONFIG"] = str(self._config)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

    def serve(self, folder: Path) -> str:
        """The URL of a copy of the folder."""
        if not self._data.bucket:
            s3 = self.server()
            self._data.prepared(f"{folder.name}-uploaded", lambda _: s3.upload(folder, folder.name))
            return f"s3://{folder.name}"
        url = f"{self._data.bucket.rstrip('/')}/{folder.name}"
        self._data.prepared(
            f"{folder.name}-uploaded-{zlib.crc32(url.encode()):x}",
            lambda _: servers.upload(records.s3_client(), folder, *records.bucket_and_prefix(url)),
        )
        return url

    def empty_bucket(self, name: str) -> str:
        client = self.server().client()
        with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=name)
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=name):
            for listed in page.get("Contents", ()):
                client.delete_object(Bucket=name, Key=listed["Key"])
        # MinIO would only free the disk some minutes later.
        for deleted in (self._data.work_dir / "minio/data/.minio.sys/tmp/.trash").glob("*"):
            shutil.rmtree(deleted, ignore_errors=True)
        return f"s3://{name}"

    def signed_url(self, bucket: str, key: str) -> str:
        """Through the relay."""
        client = self.server().client(port=self._relay.port if self._relay else None)
        place = {"Bucket": bucket.removeprefix("s3://"), "Key": key}
        return str(client.generate_presigned_url("get_object", place))

    def server(self) -> servers.S3:
        if self._s3 is None:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                del os.environ[name]
            self._s3 = self._stack.enter_context(servers.minio(self._data.work_dir / "minio"))
            self._relay = self._stack.enter_context(
                contextlib.closing(servers.DelayRelay(self._s3.port, LATENCY))
            )
            os.environ.update(self._s3.variables(self._relay.port))
        return self._s3

    @property
    def bytes_served(self) -> int:
        if self._data.bucket:
            return int(psutil.net_io_counters().bytes_recv)
        return self._relay.bytes_served if self._relay else 0

    def use_cache(self, name: str) -> Path:
        """Makes datasets that are opened from now on use a cache of this name."""
        self._config.write_text(f"[tiers]\ncache.path = {json.dumps(name)}\n")
        self.cache = self._config.with_name(name)
        return self.cache

    def empty_cache(self) -> None:
        shutil.rmtree(self.cache, ignore_errors=True)
        # So that no contender pays for writing out what another has left in memory.
        os.sync()


@contextlib.contextmanager
def node(data: Data) -> Iterator[Node]:
    with contextlib.ExitStack() as stack:
        yield Node(data, stack)
