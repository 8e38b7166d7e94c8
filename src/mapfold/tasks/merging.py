"""Tasks between the two sides of a shuffle."""

import copy
import dataclasses
from collections.abc import Sequence

from mapfold.columns.blocks import Block, BlockFile
from mapfold.columns.groups import Order
from mapfold.tasks import runs
from mapfold.tasks.sources import Range
from mapfold.tasks.task import Outcome, Task


@dataclasses.dataclass(frozen=True)
class MergeTask(Task):
    """Merges neighbouring runs into one, when there are more than a reduce task can read at once."""

    indexes: Sequence[Block]
    order: Order
    samples_per_row: float

    may_be_kernels = True

    def work(self, scratch: BlockFile, outcome: Outcome) -> runs.Run:
        writer = runs.RunWriter(scratch, self.order)
        for slab in runs.slabs(self.indexes, self.order, scratch.buffer):
            writer.add(slab, round(self.samples_per_row * len(slab)))
            outcome.shuffled += len(slab)
        return writer.close()


@dataclasses.dataclass(frozen=True)
class PieceTask(Task):
    """Reduces a piece of a hot key as far as it can, for the task that has the key's last piece."""

    piece: Range

    @property
    def size(self) -> int:
        return self.piece.size

    @property
    def may_be_kernels(self) -> bool:
        return not self.piece.interprets

    def work(self, scratch: BlockFile, outcome: Outcome) -> Block | None:
        windows = self.piece.windows(scratch, outcome)
        first = next(windows, None)
        return None if first is None else copy.copy(self.piece.shuffle).reduce_piece(first, windows, scratch)
