"""Exact medians and quantiles, found by rank, also for a key that is larger than memory."""

import bisect
import dataclasses
import itertools
import math
import numbers
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.aggregates.base import AMOUNTS, Builtin, plain
from mapfold.aggregates.folds import BuiltinFold
from mapfold.columns import buffers, ordering, packing
from mapfold.columns.blocks import Block, BlockFile
from mapfold.columns.buffers import FLOAT, INT
from mapfold.columns.ordering import Grouping
from mapfold.errors import UsageError


def fraction(name: str, q: Any) -> float:
    if not isinstance(q, numbers.Real) or not 0 <= float(q) <= 1:
        raise UsageError(f"{name} takes a fraction from 0 to 1, such as 0.9, not {q!r}.")
    return float(q)


class Quantile(Builtin):
    """The exact quantile `q`, or None. Between two values it interpolates, as `numpy.quantile` does.

    The state is every value, so all values are shuffled. A key that does not fit in memory is
    sorted to disk in pieces and searched by rank.
    """

    takes = AMOUNTS
    shrinks = False

    def __init__(self, q: float, field: Hashable = None) -> None:
        super().__init__(field)
        self.q = fraction("Quantile", q)

    def start(self) -> list[Any]:
        return []

    def step(self, state: list[Any], value: Any) -> list[Any]:
        state.append(value)
        return state

    def merge(self, left: list[Any], right: list[Any]) -> list[Any]:
        left.extend(right)
        return left

    def finish(self, state: list[Any]) -> Any:
        if not state:
            return None
        if any(value != value for value in state):
            return math.nan
        ordered, place = sorted(state), self.q * (len(state) - 1)
        return self.between(ordered[math.floor(place)], ordered[math.ceil(place)], place % 1)

    def between(self, low: Any, high: Any, part: float) -> Any:
        """The value that lies `part` of the way from `low` to `high`."""
        low, high = plain(low), plain(high)
        if not part:
            return low
        if part == 0.5 or math.inf in (-low, high):
            return (low + high) / 2
        return low + (high - low) * (Decimal(part) if isinstance(high - low, Decimal) else part)


class Median(Quantile):
    """The exact median as `statistics.median` gives it, or None. It costs what `Quantile` does."""

    def __init__(self, field: Hashable = None) -> None:
        super().__init__(0.5, field)


class _Shelved(NamedTuple):
    """A block of sorted values on disk."""

    first: Any
    last: Any
    rows: int
    block: Block


@dataclasses.dataclass
class _Pile:
    """One key's values: the earlier ones sorted on disk, the later ones in memory."""

    shelved: list[_Shelved] = dataclasses.field(default_factory=list)
    held: list[pa.Array] = dataclasses.field(default_factory=list)
    nan: bool = False


class RankFold(BuiltinFold):
    aggregate: Quantile

    def results(self, values: pa.Array, by: Grouping) -> pa.Array:
        if values.type not in (INT, FLOAT):
            return super().results(values, by)
        values, by = by.present(values)
        if not len(values):
            return pa.nulls(by.size)
        ordered = _sort_each(values, by)
        starts = buffers.offsets_from(by.counts)[:-1]
        places = self.aggregate.q * (by.counts - 1)
        low, high, last = (
            ordered[np.clip(starts + offset.astype(np.int64), 0, len(ordered) - 1)].tolist()
            for offset in (np.floor(places), np.ceil(places), by.counts - 1)
        )
        rows = zip(by.counts.tolist(), last, low, high, (places % 1).tolist())
        between = self.aggregate.between
        return packing.pack([None if not n else top if top != top else between(*at) for n, top, *at in rows])

    def start(self) -> _Pile:
        return _Pile()

    def absorb(self, state: _Pile, values: pa.Array, scratch: BlockFile) -> _Pile:
        if len(values := values.drop_null()):
            state.held.append(values)
        if sum(column.nbytes for column in state.held) >= scratch.buffer:
            ordered = _sorted(packing.concat(state.held))
            state.held.clear()
            for piece in packing.pieces(ordered, rows=max(16, min(scratch.buffer >> 10, 1 << 14))):
                first, last = packing.value_at(piece, 0), packing.value_at(piece, len(piece) - 1)
                state.shelved.append(_Shelved(first, last, len(piece), scratch.put(piece)))
                state.nan |= last != last
        return state

    def result(self, state: _Pile) -> Any:
        held = packing.concat(state.held)
        total = len(held) + sum(piece.rows for piece in state.shelved)
        if state.nan or not total:
            return math.nan if state.nan else None
        place = self.aggregate.q * (total - 1)
        low, high = math.floor(place), math.ceil(place)
        below, blocks = _candidates(state.shelved, low - len(held), high)
        ordered = _sorted(packing.concat([*(block.load() for block in blocks), held]))
        *pair, last = (
            packing.value_at(ordered, row) for row in (low - below, high - below, len(ordered) - 1)
        )
        return math.nan if last != last else self.aggregate.between(pair[0], pair[1], place % 1)


def _sorted(column: pa.Array) -> pa.Array:
    if column.type in (INT, FLOAT):
        return buffers.from_numpy(np.sort(buffers.to_numpy(column)))
    return ordering.rank(column).gather(column)


def _sort_each(values: pa.Array, by: Grouping) -> buffers.Vector:
    """The numbers group by group, each group ascending with NaN last."""
    if len(values) < 16 * by.size:
        order = np.argsort(buffers.to_numpy(values))
        return buffers.to_numpy(values)[order[ordering.stable_order(by.codes[order], by.size)]]
    ordered = buffers.to_numpy(by.gather(values)).copy()
    for start, stop in itertools.pairwise(buffers.offsets_from(by.counts).tolist()):
        ordered[start:stop].sort()
    return ordered


def _candidates(shelved: Sequence[_Shelved], low: int, high: int) -> tuple[int, list[Block]]:
    """The blocks that may hold the ranks from `low` to `high`, and the count in those wholly below."""
    firsts = sorted((piece.first, index) for index, piece in enumerate(shelved))
    lasts = sorted((piece.last, index) for index, piece in enumerate(shelved))
    begun, ended = ([0, *itertools.accumulate(shelved[i].rows for _, i in ends)] for ends in (firsts, lasts))
    below, blocks = 0, []
    for index, piece in enumerate(shelved):
        if begun[bisect.bisect_right(firsts, (piece.last, index))] <= low:
            below += piece.rows
        elif ended[bisect.bisect_left(lasts, (piece.first, index))] <= high:
            blocks.append(piece.block)
    return below, blocks
