"""Runs tasks on a Dask cluster."""

import functools
from collections.abc import Sequence
from typing import Any

from mapfold.errors import Error
from mapfold.executors.cluster import Cluster, serve


class Dask(Cluster):
    name = "dask"

    def __init__(self, client: Any, folder: str) -> None:
        if client.status != "running":
            raise Error(f"The Dask client is {client.status}.")
        super().__init__(folder)
        self._client, self._futures = client, dict[str, Any]()

    @property
    def slots(self) -> int:  # type: ignore[override]
        """A cluster that scales with its load must be offered more than it can take."""
        return sum(self._client.nthreads().values()) + 1

    def _call(self, tag: str, request: bytes, hosts: Sequence[str]) -> bytes:
        self._futures[tag] = self._client.submit(
            functools.partial(serve, around=self._around), request, key=tag
        )
        try:
            return self._futures[tag].result()
        finally:
            del self._futures[tag]

    def _stop(self, tag: str) -> None:
        if future := self._futures.get(tag):
            future.cancel()
