"""Decides where each task runs, and gives their outcomes in order."""

import statistics
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

from mapfold.driver import placement
from mapfold.driver.attempts import Batch, Slow
from mapfold.driver.journal import Journal
from mapfold.errors import Error
from mapfold.executors.base import Executor
from mapfold.executors.local import Local, Surroundings, has_idle_workers
from mapfold.executors.threads import Threads
from mapfold.report import Attempt, Finding
from mapfold.settings import MB, Settings, cores, is_cluster, is_url
from mapfold.tasks.task import Outcome, Task

_LIKELY_LONG, _SURELY_LONG = 5 * MB, 48 * MB
_MOST_THREADS = 8
_TICK = 0.03


class Scheduler:
    """With `on="auto"`, tasks begin in this process, and move when their measured times say that it pays."""

    def __init__(self, settings: Settings, journal: Journal, folder: str) -> None:
        self._folder = folder
        self._journal, self._threaded = journal, False
        self.slow: Slow | None = None
        self.timeline: list[Attempt] = []
        self._settings, self._began, self._work = settings, time.monotonic(), 0.0
        self._executor: Executor | None = None
        self._around = Surroundings.here(settings)
        if settings.on == "local" or (settings.on == "auto" and settings.task_timeout):
            self._executor = Local(settings.workers, self._around)
        self._auto = settings.on == "auto"

    def _connect(self, on: Any) -> Executor:
        from mapfold.executors import dask, spark

        return (
            dask.Dask(on, self._folder)
            if hasattr(on, "nthreads")
            else spark.Spark(on, self._folder, self._settings)
        )

    @property
    def place(self) -> str:
        return self._executor.name if self._executor else Threads.name if self._threaded else "inline"

    def placement_finding(self) -> Finding | None:
        if not is_cluster(self._settings.on):
            return None
        return placement.finding(self._work, time.monotonic() - self._began, cores())

    def _in_threads(self, batch: Batch) -> None:
        """Run tasks in threads for as long as they are all kernels, and no workers have been started."""
        tasks, workers = [batch.tasks[index] for index in batch.waiting], self._settings.workers
        size = sum(task.size for task in tasks)
        if not self._auto or self._executor or workers < 2:
            return
        if (
            len(tasks) > 1
            and placement.threads_pay(size, workers)
            and all(task.may_be_kernels for task in tasks)
        ):
            with closing(Threads(min(workers, _MOST_THREADS))) as threads:
                while batch.running or (batch.waiting and batch.suits_threads):
                    batch.submit(threads, threads.slots * batch.suits_threads)
                    batch.collect(threads)
            self._threaded = self._threaded or bool(batch.times)
        if sum(batch.tasks[index].size for index in batch.waiting) >= _SURELY_LONG:
            self._start()

    def _start(self) -> None:
        if self._auto and self._executor is None and self._settings.workers > 1:
            self._executor = Local(self._settings.workers, self._around)

    def _reconsider(self, batch: Batch) -> bool:
        """Move to where the waiting tasks will end sooner. False if those under way must end first."""
        if not self._auto or not batch.times or not batch.waiting:
            return True
        workers, left = self._settings.workers, statistics.fmean(batch.times.values()) * len(batch.waiting)
        if placement.cluster_pays(left, workers) and (
            is_url(self._folder) or placement.named_cluster() != "yarn"
        ):
            if batch.running:
                return False
            self.close()
            self._auto, self._executor = False, self._connect(placement.named_cluster())
        elif self._executor is None and left > 0.05:
            start = 0.03 if has_idle_workers(self._around) else placement.WORKER_START
            # A job that has run this long is likely to have as much to do in its later phases.
            if placement.workers_pay(left + self._work / 2, workers, start):
                self._start()
        return True

    def close(self) -> None:
        if self._executor:
            self._executor.close()

    def run(
        self, phase: str, tasks: Sequence[Task], done: Callable[[], None], heaviest_first: bool = False
    ) -> Generator[Outcome, None, None]:
        """The outcomes in the order of the tasks. Closing the generator stops those under way."""

        def accepted(task: Task, outcome: Outcome) -> None:
            if task.reusable:
                self._journal.add(task.name, outcome)
            self._work += outcome.seconds
            done()

        def log(task: Task, worker: str, began: float, ended: str) -> None:
            times = (round(moment - self._began, 4) for moment in (began, time.monotonic()))
            attempt = Attempt(
                worker or "the cluster",
                phase,
                task.about,
                task.place.attempt + 1,
                next(times),
                next(times),
                ended,
            )
            self.timeline.append(attempt)

        batch = Batch(tasks, accepted, log)
        for index, task in enumerate(tasks):
            if outcome := self._journal.get(task.name):
                batch.ended[index] = outcome
                done()
        waiting = (index for index in batch.waiting if index not in batch.ended)
        batch.waiting = deque(sorted(waiting, key=lambda index: -tasks[index].size * heaviest_first))
        if is_cluster(self._settings.on) and batch.waiting and not self._executor:
            self._executor = self._connect(self._settings.on)  # late, after all that may refuse the job
        self._in_threads(batch)
        try:
            for index in range(len(tasks)):
                while index not in batch.ended:
                    may_submit = self._reconsider(batch)
                    if self._executor is None:
                        self._run_inline(batch, index)
                    else:
                        batch.submit(self._executor, self._executor.slots if may_submit else 0)
                        batch.collect(self._executor)
                answer = batch.ended.pop(index)
                if isinstance(answer, BaseException):
                    raise answer
                yield answer
        finally:
            while self._executor and batch.running:
                batch.stop(self._executor, next(iter(batch.running)))
        self.slow = self.slow or batch.slowest()

    def _run_inline(self, batch: Batch, index: int) -> None:
        ended, importing = threading.Event(), 0.0

        def call_for_help() -> None:
            """Keep the other cores busy while a long task holds this thread. Its imports do not count."""
            nonlocal importing
            left = placement.WORKER_START * (batch.tasks[index].size < _LIKELY_LONG)
            while left > 0:
                began, modules = time.monotonic(), len(sys.modules)
                if ended.wait(_TICK):
                    return
                if len(sys.modules) > modules:
                    importing += time.monotonic() - began
                else:
                    left -= time.monotonic() - began
            self._start()
            while self._executor and (batch.waiting or batch.running) and not ended.is_set():
                batch.submit(self._executor, self._executor.slots - 1)
                batch.collect(self._executor)

        batch.waiting.remove(index)
        attempt, helper = batch.begin(index), threading.Thread(target=call_for_help, daemon=True)
        if self._auto and self._settings.workers > 1 and batch.waiting:
            helper.start()
        answer: Outcome | Error
        try:
            answer = attempt.task.run()
        except Error as error:
            answer = error
        finally:
            ended.set()
            if helper.ident:
                helper.join()
        batch.settle(attempt, answer)
        if index in batch.times:
            batch.times[index] -= importing
            self._work -= importing
