"""Lists, as loops take and give them."""

from collections.abc import Sequence

import numpy as np

from mapfold.columns import buffers
from mapfold.columns.buffers import Vector
from mapfold.lift.frames import Frame
from mapfold.lift.values import Const, Lst, Seq, Value, merge, parts_of


def as_lists(value: Value, frame: Frame, kinds: tuple[type, ...] = (list, tuple)) -> Lst:
    """What a loop over the value would give."""
    if value.kind is None:
        parts = [
            (rows, as_lists(part, frame.subset(rows), kinds)) for rows, part in parts_of(value) if len(rows)
        ]
        return joined_lists([(rows, lists.counts, lists.flat()) for rows, lists in parts], frame.size)
    if value.kind in kinds and isinstance(value, Lst):
        return value
    if value.kind in kinds and isinstance(value, Seq | Const):
        items = value.items if isinstance(value, Seq) else list(map(Const, value.value))
        if len(items) <= 64:
            return _interleaved(items, frame.size)
    frame.fail(f"there is no kernel for a loop over a {value.kind.__name__}")
    return _interleaved([], frame.size)


def joined_lists(parts: Sequence[tuple[Vector, Vector | None, Value]], size: int) -> Lst:
    """For each of `size` rows, what the parts have for it in turn.

    A part has its rows, how many items each has (None is one), and those items.
    """
    counts = np.zeros(size, np.int64)
    earlier = []
    for rows, each, _ in parts:
        earlier.append(counts[rows] if len(parts) > 1 else None)
        counts[rows] += 1 if each is None else each
    offsets = buffers.offsets_from(counts)
    if len(parts) == 1:
        return Lst.of(offsets, parts[0][2])
    placed = []
    for (rows, each, items), before in zip(parts, earlier):
        starts = offsets[rows] + before
        if each is not None:
            starts = np.repeat(starts - buffers.offsets_from(each)[:-1], each) + np.arange(each.sum())
        placed.append((starts, items))
    return Lst.of(offsets, merge(placed))


def regrouped(counts: Vector, kept: Frame, each: Vector | None, items: Value) -> Lst:
    """Lists for the rows outside a loop that ran `counts` times. The `kept` rounds gave one item, or `each`."""
    offsets = buffers.offsets_from(counts)
    if kept.size < offsets[-1]:
        offsets = kept.places.searchsorted(offsets)
    return Lst.of(offsets if each is None else buffers.offsets_from(each)[offsets], items)


def _interleaved(values: Sequence[Value], size: int) -> Lst:
    return joined_lists([(np.arange(size), None, value) for value in values], size)
