"""Strings a task's operations together: stretches of Python functions, and stages that take whole columns."""

import abc
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from mapfold.columns.blocks import BlockFile
from mapfold.formats.base import Chunk, Needs
from mapfold.rejects import Rejects
from mapfold.tasks.forgiving import ForgivingPipeline
from mapfold.tasks.pipeline import Op, Pipeline, needs_of


class ColumnStage(abc.ABC):
    takes_pairs = False
    unordered = False  # whether its records come in another order than the plan's

    @abc.abstractmethod
    def apply(self, chunks: Iterator[Chunk], scratch: BlockFile) -> Iterator[Chunk]:
        """None of `chunks` holds an iterator."""


Stage: TypeAlias = Op | ColumnStage
Opener = Callable[[Needs], Iterator[Chunk]]


class Chain:
    """`first` is the pipeline that reads the source, and `last` the one that gives the task's records."""

    def __init__(
        self,
        read: Opener,
        stages: Sequence[Stage],
        scratch: BlockFile,
        limit: int | None = None,
        rejects: Rejects | None = None,
    ) -> None:
        self._read, self._scratch, self._forgives = read, scratch, rejects is not None
        ops = [stage for stage in stages[: _next_column_stage(stages, 0)] if isinstance(stage, Op)]
        chunks, start = read(Needs(rejects=rejects) if rejects else needs_of(ops)), 0
        pipelines = []
        while True:
            stop = _next_column_stage(stages, start)
            ops = [stage for stage in stages[start:stop] if isinstance(stage, Op)]
            given = chunks, ops, scratch.buffer, limit if stop == len(stages) else None
            pipelines.append(ForgivingPipeline(*given, rejects) if rejects else Pipeline(*given))
            if stop == len(stages):
                break
            stage, start = stages[stop], stop + 1
            assert isinstance(stage, ColumnStage)
            origin = functools.partial(self._origin, stages[:stop])
            chunks = stage.apply(pipelines[-1].chunks(stage.takes_pairs, origin), scratch)
        self.first, self.last = pipelines[0], pipelines[-1]

    def _origin(self, stages: Sequence[Stage], first: int, index: int) -> str:
        rejects = Rejects(sys.maxsize, []) if self._forgives else None
        return (
            Chain(self._read, stages, self._scratch, None, rejects)
            .last.origin(first + index)
            .removeprefix("at ")
        )


def _next_column_stage(stages: Sequence[Stage], start: int) -> int:
    return next((at for at in range(start, len(stages)) if isinstance(stages[at], ColumnStage)), len(stages))
