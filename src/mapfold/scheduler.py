"""Decides where each task runs, and gives their outcomes in order."""

import dataclasses
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from mapfold.errors import Error, TaskError
from mapfold.executors.base import Executor, WorkerLost
from mapfold.executors.local import Local
from mapfold.settings import MB, Settings
from mapfold.tasks.task import Outcome, Task

ATTEMPTS = 4
_PATIENCE = 0.25  # seconds of work in this process before workers are started; about their start-up time
_SURELY_LONG = 24 * MB


class Scheduler:
    """With `on="auto"`, tasks run in this process until the job has proved long enough for workers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._executor: Executor | None = Local(settings.workers) if settings.on == "local" else None
        self._may_start = settings.on == "auto" and settings.workers > 1
        self._inline_seconds = 0.0

    @property
    def place(self) -> str:
        return self._executor.name if self._executor else "inline"

    def expect(self, size: int) -> None:
        """Start the workers now, if this many bytes of input will need them."""
        if size >= _SURELY_LONG:
            self._start()

    def _start(self) -> None:
        if self._may_start and self._executor is None:
            self._executor = Local(self._settings.workers)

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
                    if self._executor is None:
                        self._run_inline(batch, index)
                    else:
                        batch.submit(self._executor, self._executor.slots)
                        batch.collect()
                answer = batch.ended.pop(index)
                if isinstance(answer, BaseException):
                    raise answer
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
        timer = threading.Timer(max(0.0, _PATIENCE - self._inline_seconds), call_for_help)
        began = time.perf_counter()
        if self._may_start and batch.waiting:
            timer.start()
        try:
            batch.ended[index] = batch.tasks[index].run()
        finally:
            timer.cancel()
            if timer.ident:
                timer.join()
        self._inline_seconds += time.perf_counter() - began
        batch.done()


class _Batch:
    """The tasks of one phase, by their numbers."""

    def __init__(self, tasks: Sequence[Task], done: Callable[[], None]) -> None:
        self.tasks, self.done = tasks, done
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

    def collect(self) -> None:
        """Wait for at least one task to end."""
        for future in wait(self.running, return_when=FIRST_COMPLETED).done:
            index, error = self.running.pop(future), future.exception()
            if error is None:
                self.ended[index] = dataclasses.replace(future.result(), attempts=self._attempts[index])
                self.done()
            elif isinstance(error, WorkerLost) and self._attempts[index] < ATTEMPTS:
                self.waiting.appendleft(index)
            else:
                lost = TaskError(f"A task was tried {ATTEMPTS} times, and its last worker {error}.")
                self.ended[index] = error if isinstance(error, Error) else lost
                self.waiting = deque(other for other in self.waiting if other < index)
