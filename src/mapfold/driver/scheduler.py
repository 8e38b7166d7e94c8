"""Decides where each task runs, and gives their outcomes in order."""

import dataclasses
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from mapfold.driver import placement
from mapfold.errors import Error, TaskError
from mapfold.executors import cluster
from mapfold.executors.base import Executor, WorkerLost
from mapfold.executors.local import Local, has_idle_workers
from mapfold.report import Finding
from mapfold.settings import MB, Settings, cores, is_cluster
from mapfold.tasks.task import Outcome, Task

ATTEMPTS = 4
_SURELY_LONG = 48 * MB


class Scheduler:
    """With `on="auto"`, tasks begin in this process, and move when their measured times say that it pays."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._began, self._work = settings, time.perf_counter(), 0.0
        self._executor: Executor | None = None
        if settings.on not in ("auto", "inline"):
            self._executor = (
                cluster.connect(settings.on) if is_cluster(settings.on) else Local(settings.workers)
            )
        self._auto = settings.on == "auto"

    @property
    def place(self) -> str:
        return self._executor.name if self._executor else "inline"

    def placement_finding(self) -> Finding | None:
        if not is_cluster(self._settings.on):
            return None
        return placement.finding(self._work, time.perf_counter() - self._began, cores())

    def expect(self, size: int) -> None:
        """Start the workers now, if this many bytes of input will need them."""
        if size >= _SURELY_LONG:
            self._start()

    def _start(self) -> None:
        if self._auto and self._executor is None and self._settings.workers > 1:
            self._executor = Local(self._settings.workers)

    def _reconsider(self, batch: "_Batch") -> bool:
        """Move to where the waiting tasks will end sooner. False if those under way must end first."""
        if not self._auto or not batch.finished or not batch.waiting:
            return True
        workers, left = self._settings.workers, batch.seconds / batch.finished * len(batch.waiting)
        if placement.cluster_pays(left, workers):
            if batch.running:
                return False
            self.close()
            self._auto, self._executor = False, cluster.connect(placement.named_cluster())
        elif self._executor is None and left > 0.05:
            start = 0.03 if has_idle_workers() else placement.WORKER_START
            # A job that has run this long is likely to have as much to do in its later phases.
            if placement.workers_pay(left + self._work / 2, workers, start):
                self._start()
        return True

    def close(self) -> None:
        if self._executor:
            self._executor.close()

    def run(
        self, tasks: Sequence[Task], done: Callable[[], None], heaviest_first: bool = False
    ) -> Generator[Outcome, None, None]:
        """The outcomes in the order of the tasks. Closing the generator stops those under way."""
        batch = _Batch(tasks, done)
        if heaviest_first:
            batch.waiting = deque(sorted(batch.waiting, key=lambda index: -tasks[index].size))
        try:
            for index in range(len(tasks)):
                while index not in batch.ended:
                    may_submit = self._reconsider(batch)
                    if self._executor is None:
                        self._run_inline(batch, index)
                    else:
                        batch.submit(self._executor, self._executor.slots if may_submit else 0)
                        batch.collect()
                answer = batch.ended.pop(index)
                if isinstance(answer, BaseException):
                    raise answer
                self._work += answer.seconds
                yield answer
        finally:
            for future in batch.running if self._executor else ():
                self._executor.cancel(future)  # type: ignore[union-attr]

    def _run_inline(self, batch: "_Batch", index: int) -> None:
        def call_for_help() -> None:
            self._start()
            assert self._executor is not None
            batch.submit(self._executor, self._executor.slots - 1)

        batch.waiting.remove(index)
        timer = threading.Timer(placement.WORKER_START, call_for_help)
        if self._auto and self._settings.workers > 1 and batch.waiting:
            timer.start()
        try:
            outcome = batch.tasks[index].run()
        finally:
            timer.cancel()
            if timer.ident:
                timer.join()
        batch.accept(index, outcome)


class _Batch:
    """The tasks of one phase, by their numbers."""

    def __init__(self, tasks: Sequence[Task], done: Callable[[], None]) -> None:
        self.tasks, self._done = tasks, done
        self.finished, self.seconds = 0, 0.0
        self.waiting = deque(range(len(tasks)))
        self.running: dict[Future[Outcome], int] = {}
        self.ended: dict[int, Outcome | BaseException] = {}
        self._attempts = [0] * len(tasks)

    def submit(self, executor: Executor, slots: int) -> None:
        while self.waiting and len(self.running) < slots:
            index = self.waiting.popleft()
            self._attempts[index] += 1
            task = self.tasks[index]
            attempt = dataclasses.replace(task, name=f"{task.name}.{self._attempts[index]}")
            self.running[executor.submit(attempt)] = index

    def accept(self, index: int, outcome: Outcome) -> None:
        self.ended[index] = outcome
        self.finished, self.seconds = self.finished + 1, self.seconds + outcome.seconds
        self._done()

    def collect(self) -> None:
        """Wait for at least one task to end."""
        for future in wait(self.running, return_when=FIRST_COMPLETED).done:
            index, error = self.running.pop(future), future.exception()
            if error is None:
                self.accept(index, dataclasses.replace(future.result(), attempts=self._attempts[index]))
            elif isinstance(error, WorkerLost) and self._attempts[index] < ATTEMPTS:
                self.waiting.appendleft(index)
            else:
                lost = TaskError(f"A task was tried {ATTEMPTS} times, and its last worker {error}.")
                self.ended[index] = error if isinstance(error, Error) else lost
                self.waiting = deque(other for other in self.waiting if other < index)
