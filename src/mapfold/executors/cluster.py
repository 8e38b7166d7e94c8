"""Runs tasks on Spark or Dask. They share the job's files, and mapfold is installed on their machines."""

import abc
import os
import pickle
import sys
import threading
import uuid
from concurrent.futures import Future
from typing import Any

from mapfold.errors import Error, UsageError
from mapfold.executors.base import Executor, WorkerLost, answer, settle
from mapfold.tasks.task import Outcome, Task


def _run(request: bytes, folder: str, directory: str) -> bytes:
    if not os.path.isdir(folder) or not os.path.isdir(directory):
        missing = directory if os.path.isdir(folder) else folder
        cause = (
            "The work_dir, the working folder, inputs and output must be on storage that all machines share."
        )
        return pickle.dumps(
            UsageError(f"The cluster's machine {os.uname().nodename} cannot see {missing}. {cause}")
        )
    os.chdir(directory)
    return answer(request)


class _Cluster(abc.ABC):
    """Each task is a call of its own, awaited by a thread."""

    name: str

    def __init__(self) -> None:
        self._tags: dict[Future[Outcome], str] = {}

    @abc.abstractmethod
    def _call(self, tag: str, arguments: tuple[bytes, str, str]) -> bytes: ...

    @abc.abstractmethod
    def _stop(self, tag: str) -> None: ...

    def submit(self, task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._tags[future] = f"mapfold-{uuid.uuid4().hex}"
        arguments = pickle.dumps(task), task.setup.folder, os.getcwd()
        threading.Thread(
            target=self._await, args=(future, self._tags[future], arguments), daemon=True
        ).start()
        return future

    def _await(self, future: Future[Outcome], tag: str, arguments: tuple[bytes, str, str]) -> None:
        try:
            result = pickle.loads(self._call(tag, arguments))
        except Exception as error:
            causes = [
                line.strip() for line in str(error).splitlines() if "Error" in line or "Exception" in line
            ]
            result = WorkerLost(f"failed on {self.name}: {(causes or [repr(error)])[-1][:300]}")
        self._tags.pop(future, None)
        settle(future, result)

    def cancel(self, future: Future[Outcome]) -> None:
        if tag := self._tags.pop(future, None):
            self._stop(tag)

    def close(self) -> None:
        for future in list(self._tags):
            self.cancel(future)


class Spark(_Cluster):
    name = "spark"

    def __init__(self, on: Any) -> None:
        super().__init__()
        self._owned = isinstance(on, str)
        self._context = _spark_context(on) if self._owned else getattr(on, "sparkContext", on)

    @property
    def slots(self) -> int:
        return self._context.defaultParallelism  # it grows as executors register

    def _call(self, tag: str, arguments: tuple[bytes, str, str]) -> bytes:
        self._context.setJobGroup(tag, "mapfold", interruptOnCancel=True)
        return self._context.parallelize([arguments], 1).map(lambda item: _run(*item)).collect()[0]

    def _stop(self, tag: str) -> None:
        self._context.cancelJobGroup(tag)

    def close(self) -> None:
        super().close()
        if self._owned:
            self._context.stop()


def _spark_context(master: str) -> Any:
    try:
        import pyspark
    except ImportError:
        raise UsageError(f"on={master!r} needs PySpark. Install mapfold with its extra `spark`.") from None
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    options = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    if master.startswith("local"):
        options |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    try:
        return pyspark.SparkContext(master, "mapfold", conf=pyspark.SparkConf().setAll(list(options.items())))
    except Exception as error:
        raise Error(f"Cannot start Spark on {master}: {str(error).strip().splitlines()[0]}") from None


class Dask(_Cluster):
    name = "dask"

    def __init__(self, client: Any) -> None:
        super().__init__()
        self._client, self._futures = client, dict[str, Any]()
        self.slots = max(1, sum(client.nthreads().values()))

    def _call(self, tag: str, arguments: tuple[bytes, str, str]) -> bytes:
        self._futures[tag] = self._client.submit(_run, *arguments, key=tag)
        try:
            return self._futures[tag].result()
        finally:
            del self._futures[tag]

    def _stop(self, tag: str) -> None:
        if future := self._futures.get(tag):
            future.cancel()


def connect(on: Any) -> Executor:
    if hasattr(on, "nthreads"):
        return Dask(on)
    return Spark(on)
