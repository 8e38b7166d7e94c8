"""What the scheduler asks of an executor."""

from concurrent.futures import Future
from typing import Protocol

from mapfold.tasks.task import Outcome, Task


class WorkerLost(Exception):
    """The process that ran a task ended without an answer."""


class Executor(Protocol):
    """Runs tasks elsewhere. The scheduler never has more than `slots` under way."""

    name: str
    slots: int

    def submit(self, task: Task) -> Future[Outcome]: ...

    def cancel(self, future: Future[Outcome]) -> None:
        """Stop the task, so that it writes nothing more."""

    def close(self) -> None: ...
