"""Where tasks get their records: input files, stored columns, or a range of a shuffle."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Sequence

from mapfold.columns import blocks
from mapfold.columns.blocks import Block, BlockFile
from mapfold.columns.groups import Groups, Position
from mapfold.formats.base import Chunk, Format, Needs, Piece
from mapfold.tasks import runs
from mapfold.tasks.shuffles import Shuffle, window_size
from mapfold.tasks.task import Outcome, Source


@dataclasses.dataclass
class Split(Source):
    """Pieces of input files."""

    format: Format
    pieces: Sequence[Piece]
    size: int

    def chunks(self, needs: Needs, scratch: BlockFile, outcome: Outcome) -> Iterator[Chunk]:
        for piece in self.pieces:
            yield from self.format.read(piece, needs)


@dataclasses.dataclass
class Stored(Source):
    """Serialized columns, in hand or in work files. Messages number the items from `first`."""

    columns: Sequence[bytes | Block]
    size: int
    first: int = 0

    def chunks(self, needs: Needs, scratch: BlockFile, outcome: Outcome) -> Iterator[Chunk]:
        first = self.first
        for stored in self.columns:
            column = stored.load() if isinstance(stored, Block) else blocks.deserialize(stored)
            yield Chunk(column, functools.partial(_item, first))
            first += len(column)


def _item(first: int, index: int) -> str:
    return f"item {first + index}"


@dataclasses.dataclass
class Range(Source):
    """The reduced records of one range of a shuffle. None is an open end."""

    shuffle: Shuffle
    indexes: Sequence[Block]
    start: Position | None
    stop: Position | None
    size: int

    def windows(self, scratch: BlockFile, outcome: Outcome) -> Iterator[Groups]:
        for slab in runs.slabs(self.indexes, self.shuffle.order, scratch.buffer, self.start, self.stop):
            outcome.shuffled += len(slab)
            yield from slab.windows(window_size(scratch))

    def chunks(self, needs: Needs, scratch: BlockFile, outcome: Outcome) -> Iterator[Chunk]:
        return copy.copy(self.shuffle).reduce(self.windows(scratch, outcome), scratch)
