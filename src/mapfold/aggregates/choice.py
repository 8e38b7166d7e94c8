"""Picks the fold for what a user passed to `reduce_by_key` or `reduce`."""

from collections.abc import Mapping
from typing import Any

from mapfold.aggregates.base import Aggregate, Builtin
from mapfold.aggregates.folds import NOTHING, BuiltinFold, DictFold, Fold, PairwiseFold
from mapfold.aggregates.ranks import Quantile, RankFold
from mapfold.aggregates.totals import Count
from mapfold.errors import UsageError, show


def fold_for(how: Any) -> Fold:
    if isinstance(how, Mapping) and how:
        return DictFold({name: _single(part) for name, part in how.items()})
    return _single(how)


def _single(how: Any) -> Fold:
    if isinstance(how, Builtin) and type(how).__module__.startswith("mapfold."):
        counts_all = isinstance(how, Count) and how.field is None
        return (RankFold if isinstance(how, Quantile) else BuiltinFold)(
            how, NOTHING if counts_all else how.field
        )
    if isinstance(how, Aggregate):
        return Fold(how)
    if isinstance(how, type) and issubclass(how, Aggregate):
        raise UsageError(f"Pass an instance, {how.__name__}(), not the class {how.__name__}.")
    if callable(how):
        return PairwiseFold(how)
    raise UsageError(f"Expected an aggregate such as mf.Sum(), a dict of them or fn(a, b), not {show(how)}.")
