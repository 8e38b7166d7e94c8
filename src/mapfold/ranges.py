"""Cuts a shuffle's key range into reduce tasks of equal weight, from the samples of its runs."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mapfold.columns.buffers import Vector
from mapfold.columns.groups import Position
from mapfold.tasks.runs import Run


class Bounds(NamedTuple):
    """None is an open end. `share` is the part of the shuffle's weight that lies between."""

    start: Position | None
    stop: Position | None
    share: float


def choose(runs: Sequence[Run], partitions: int, cut_keys: bool) -> list[Bounds]:
    """At most `partitions` ranges, the heaviest as light as it can be."""
    if not runs:
        return []
    sample = sorted(
        (Position(position.key, position.value, number, position.row), weight)
        for number, run in enumerate(runs)
        for position, weight in run.sample
    )
    if not cut_keys:
        by_key = groupby(sample, lambda item: item[0].key)
        sample = [(Position(key), sum(weight for _, weight in items)) for key, items in by_key]
    running = np.cumsum([0.0, *(weight for _, weight in sample)])
    edges = _balance(running, partitions)
    cuts: list[Position | None] = [None]
    for previous, edge in zip(edges, edges[1:-1]):
        alone = edge - previous == 1 and not cut_keys  # a heavy key takes none of the unsampled ones along
        cuts.append(Position(sample[previous][0].key + b"\xff") if alone else sample[edge][0])
    shares = np.diff(running[edges]) / running[-1]
    return [Bounds(*bounds) for bounds in zip(cuts, [*cuts[1:], None], shares.tolist())]


def _fill(running: Vector, capacity: float, most: int) -> list[int]:
    """Edges of ranges that each hold up to `capacity`, or one heavier item. It gives up after `most`."""
    edges = [0]
    while edges[-1] < len(running) - 1 and len(edges) <= most:
        reach = int(running.searchsorted(running[edges[-1]] + capacity, "right")) - 1
        edges.append(max(reach, edges[-1] + 1))
    return edges


def _balance(running: Vector, partitions: int) -> list[int]:
    low, high = 0.0, float(running[-1]) * 1.01
    while high - low > high / 500 and high > 0.5:
        middle = (low + high) / 2
        if _fill(running, middle, partitions)[-1] == len(running) - 1:
            high = middle
        else:
            low = middle
    return _fill(running, high, partitions)
