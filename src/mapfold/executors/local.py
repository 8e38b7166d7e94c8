"""Runs tasks in processes on this machine.

Workers are new interpreters. They are not forked, which hangs after threaded libraries have run,
and they never import the user's script, which therefore needs no main guard. They are kept for the
next job.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from mapfold.executors.base import Executor, WorkerLost, settle
from mapfold.pickling import module_stamps
from mapfold.settings import MB, Settings
from mapfold.tasks.task import Outcome, Task

_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "_, requests, answers, lifeline, *sys.path = sys.argv; del sys.argv[1:]; "
    "from mapfold.executors.worker import serve; serve(int(requests), int(answers), int(lifeline))"
)
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")


# Allocators keep freed memory for speed. Under a small `memory`, that would be as much again.
_THRIFT = {"MALLOC_MMAP_THRESHOLD_": "1000000", "MIMALLOC_PURGE_DELAY": "0"}


class Surroundings(NamedTuple):
    """What a worker takes from the driver. It is noted before any task runs there, which might change it."""

    directory: str
    environment: dict[str, str]

    @classmethod
    def here(cls, settings: Settings) -> "Surroundings":
        thrift = _THRIFT if MB <= settings.buffer < 32 * MB else {}
        return cls(os.getcwd(), {**dict.fromkeys(_ONE_THREAD, "1"), **thrift, **os.environ})

    def stamp(self) -> Any:
        """If this changes, a worker is stale."""
        streams = [os.fstat(number).st_ino for number in (1, 2)]
        return self, os.getpid(), list(sys.path), module_stamps(), streams


class _Worker:
    def __init__(self, around: Surroundings, stamp: Any) -> None:
        self.stamp = stamp
        (their_requests, requests), (answers, their_answers) = os.pipe(), os.pipe()
        self._requests, self._answers = os.fdopen(requests, "wb"), os.fdopen(answers, "rb")
        their_lifeline, lifeline = os.pipe()
        self._lifeline, theirs = os.fdopen(lifeline, "wb"), (their_requests, their_answers, their_lifeline)
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, [*theirs, *sys.path])],
            stdin=subprocess.DEVNULL,
            pass_fds=theirs,
            cwd=around.directory,
            env=around.environment,
        )
        for pipe in theirs:
            os.close(pipe)

    def ask(self, request: bytes) -> Outcome | Exception:
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            return pickle.load(self._answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            code = self.stop()
            return WorkerLost(
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            )

    def kill(self) -> int:
        self.process.kill()
        return self.process.wait()

    def stop(self) -> int:
        code = self.kill()
        for pipe in (self._requests, self._answers, self._lifeline):
            with suppress(OSError):
                pipe.close()
        return code


_idle: list[_Worker] = []
_lock = threading.Lock()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


os.register_at_fork(after_in_child=_idle.clear)


def has_idle_workers(around: Surroundings) -> bool:
    return bool(_idle) and _idle[-1].stamp == around.stamp()


class Local(Executor):
    name = "local"

    def __init__(self, slots: int, around: Surroundings) -> None:
        self.slots, self._around, self._stamp = slots, around, around.stamp()
        self._ready: list[_Worker] = []
        self._busy: dict[Future[Outcome], _Worker] = {}
        self._pids: dict[Future[Outcome], int] = {}
        self._numbers: dict[int, int] = {}
        with _lock:
            while _idle and len(self._ready) < slots:
                worker = _idle.pop()
                if worker.stamp == self._stamp and worker.process.poll() is None:
                    self._ready.append(worker)
                else:
                    worker.stop()
        self._ready += [_Worker(self._around, self._stamp) for _ in range(slots - len(self._ready))]

    def worker_of(self, future: Future[Outcome]) -> str:
        return f"worker {self._numbers.setdefault(self._pids.pop(future), len(self._numbers) + 1)}"

    def submit(self, task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        request = pickle.dumps(task, pickle.HIGHEST_PROTOCOL)
        worker = self._ready.pop() if self._ready else _Worker(self._around, self._stamp)
        thread = threading.Thread(target=self._await, args=(worker, request, future), daemon=True)
        self._busy[future], self._pids[future] = worker, worker.process.pid
        thread.start()
        return future

    def _await(self, worker: _Worker, request: bytes, future: Future[Outcome]) -> None:
        answer = worker.ask(request)
        with _lock:
            if self._busy.pop(future, None) and not isinstance(answer, WorkerLost):
                self._ready.append(worker)
        settle(future, answer)

    def cancel(self, future: Future[Outcome]) -> None:
        with _lock:
            busy = self._busy.pop(future, None)
        if busy:
            busy.kill()

    def close(self) -> None:
        for future in list(self._busy):
            self.cancel(future)
        with _lock:
            _idle.extend(self._ready)
            self._ready = []
