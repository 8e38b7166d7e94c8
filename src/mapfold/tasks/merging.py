"""Merges neighbouring runs into one, when there are more than a reduce task can read at once."""

import dataclasses
from collections.abc import Sequence

from mapfold.columns.blocks import Block, BlockFile
from mapfold.columns.groups import Order
from mapfold.tasks import runs
from mapfold.tasks.task import Outcome, Task


@dataclasses.dataclass(frozen=True)
class MergeTask(Task):
    indexes: Sequence[Block]
    order: Order
    samples_per_row: float

    def work(self, scratch: BlockFile, outcome: Outcome) -> runs.Run:
        writer = runs.RunWriter(scratch, self.order)
        for slab in runs.slabs(self.indexes, self.order, scratch.buffer):
            writer.add(slab, round(self.samples_per_row * len(slab)))
            outcome.records_in += len(slab)
        return writer.close()
