"""Exact medians and quantiles, found by rank, also for a key that is larger than memory."""

import datetime as dt
import itertools
import math
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.aggregates.base import REALS, fraction, plain
from mapfold.aggregates.piles import Pile, PileFold
from mapfold.aggregates.values import Collect
from mapfold.columns import buffers, ordering, packing
from mapfold.columns.buffers import FLOAT, INT
from mapfold.columns.ordering import Grouping


class Quantile(Collect):
    """The exact quantile `q`, or None. Between two values it interpolates, as `numpy.quantile` does.

    The state is every value, so all values are shuffled. A key that does not fit in memory is
    sorted to disk in pieces and searched by rank.
    """

    takes = (*REALS, dt.timedelta)
    commutes = skips_none = in_kernels = True

    def __init__(self, q: float, field: Hashable = None) -> None:
        super().__init__(field)
        self.q = fraction("Quantile", q)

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
        return low + (high - low) * (Decimal(repr(part)) if isinstance(high - low, Decimal) else part)


class Median(Quantile):
    """The exact median as `statistics.median` gives it, or None. It costs what `Quantile` does."""

    def __init__(self, field: Hashable = None) -> None:
        super().__init__(0.5, field)


class RankFold(PileFold):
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

    def result(self, state: Pile) -> Any:
        if not state or state.has_nan():
            return math.nan if state else None
        place = self.aggregate.q * (len(state) - 1)
        nearest = state.between(math.floor(place), math.ceil(place))
        return self.aggregate.between(nearest[0], nearest[-1], place % 1)


def _sort_each(values: pa.Array, by: Grouping) -> buffers.Vector:
    """The numbers group by group, each group ascending with NaN last."""
    if len(values) < 16 * by.size:
        order = np.argsort(buffers.to_numpy(values))
        return buffers.to_numpy(values)[order[ordering.stable_order(by.codes[order], by.size)]]
    ordered = buffers.to_numpy(by.gather(values)).copy()
    for start, stop in itertools.pairwise(buffers.offsets_from(by.counts).tolist()):
        ordered[start:stop].sort()
    return ordered
