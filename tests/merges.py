"""Wrong and lawful merges of each kind, as jobs on a dataset of pairs with float values."""

import functools
import heapq
import math
import operator
import random
import statistics
from collections import Counter
from decimal import Decimal

import numpy as np

import mapfold as mf


def combined(combine, reduce=None, prepare=None, **options):
    def combiner(key, values):
        yield key, combine(list(values))

    def reducer(key, values):
        yield key, (reduce or combine)(list(values))

    return lambda data: prepared(data, prepare).reduce_groups(reducer, combiner, **options)


def prepared(data, prepare):
    return data.map(lambda pair: (pair[0], prepare(pair[1]))) if prepare else data


def pairwise(function, prepare=None):
    return lambda data: prepared(data, prepare).reduce_by_key(function)


def aggregate(start, add, merge, finish=lambda state: state):
    methods = {"start": start, "add": add, "merge": merge, "finish": finish}
    own = type("Own", (mf.Aggregate,), {name: staticmethod(method) for name, method in methods.items()})
    return lambda data: data.reduce_by_key(own())


def totals(pairs):
    return sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)


def ratio(pair):
    return pair[0] / pair[1]


def renaming(key, values):
    yield key.upper(), sum(values)


def summing(key, values):
    yield key, sum(values)


def welford(state, value):
    n, delta = state[0] + 1, value - state[1]
    return n, state[1] + delta / n, state[2] + delta * delta * state[0] / n


def chan(a, b):
    n, delta = a[0] + b[0], b[1] - a[1]
    return (n, a[1] + delta * b[0] / n, a[2] + b[2] + delta * delta * a[0] * b[0] / n) if n else a


def tally(state, value):
    return state[0] + value, state[1] + 1


DROPPED = {
    "mean": combined(statistics.fmean),
    "median": combined(statistics.median),
    "variance": combined(statistics.pvariance),
    "deviation": combined(lambda values: statistics.stdev(values) if len(values) > 1 else 0),
    "distinct count": combined(lambda values: len(set(values))),
    "count": combined(len),
    "rounding": combined(lambda values: round(sum(values)), sum),
    "truncating": combined(lambda values: int(sum(values))),
    "range": combined(lambda values: max(values) - min(values)),
    "sum of squares": combined(lambda values: sum(value * value for value in values)),
    "geometric mean": combined(statistics.geometric_mean, prepare=lambda value: abs(value) + 1),
    "second greatest": combined(lambda values: sorted(values)[-2:][0]),
    "sum under a mean": combined(sum, statistics.fmean),
    "tax on each pass": combined(lambda values: sum(values) * 1.2),
    "brackets": combined(lambda values: f"[{','.join(values)}]", prepare=str),
    "mean of vectors": combined(lambda values: float(np.mean(values)), prepare=np.float64),
    "mean in a dict": combined(
        lambda rows: {"x": statistics.fmean(r["x"] for r in rows)}, prepare=lambda x: {"x": x}
    ),
    "sorted median": combined(lambda values: values[len(values) // 2], sort_values=True),
    "changed key": lambda data: data.reduce_groups(summing, renaming),
    "start is no identity": aggregate(lambda: 1, operator.add, operator.add),
    "merge repeats add": aggregate(lambda: 0, lambda n, _: n + 1, lambda n, _: n + 1),
    "merge counts one": aggregate(lambda: (0, 0), tally, lambda a, b: (a[0] + b[0], a[1] + 1), ratio),
    "merge swaps": aggregate(list, lambda items, value: [*items, value], lambda a, b: b + a),
    "merge overwrites": aggregate(dict, lambda d, v: d | {v > 9: d.get(v > 9, 0) + 1}, operator.or_),
    "merge keeps the left": aggregate(lambda: 0, operator.add, lambda a, b: a),
    "merge adds the M2s": aggregate(lambda: (0, 0, 0), welford, lambda a, b: (*chan(a, b)[:2], a[2] + b[2])),
}

FATAL = {
    "halving": pairwise(lambda a, b: (a + b) / 2),
    "difference": pairwise(operator.sub),
    "distance": pairwise(lambda a, b: abs(a - b)),
    "quotient": pairwise(operator.truediv, lambda value: abs(value) + 2),
    "counting": pairwise(lambda a, b: a + 1),
    "adding squares": pairwise(lambda a, b: a + b * b),
    "smoothing": pairwise(lambda a, b: 0.9 * a + 0.1 * b),
    "nesting": pairwise(lambda a, b: [a, b]),
    "floored sum": pairwise(lambda a, b: max(0, a + b)),
    "halving arrays": pairwise(lambda a, b: (a + b) / 2, lambda value: np.array([value, 1.0])),
}

LAWFUL = {
    "float sum": pairwise(operator.add),
    "cancelling sum": pairwise(
        operator.add, lambda value: math.copysign(1e16, value) if value % 3 < 1 else value
    ),
    "sum with NaN": pairwise(operator.add, lambda value: math.nan if value > 15 else value),
    "sum with infinities": pairwise(
        operator.add, lambda value: value * math.inf if abs(value) > 15 else value
    ),
    "product": pairwise(operator.mul),
    "decimal thirds": pairwise(operator.add, lambda value: Decimal(value) / 3),
    "greatest": pairwise(max),
    "first": pairwise(lambda a, b: a),
    "last": pairwise(lambda a, b: b),
    "gcd": pairwise(math.gcd, int),
    "hypotenuse": pairwise(math.hypot),
    "log of sums": pairwise(np.logaddexp),
    "capped sum": pairwise(lambda a, b: min(a + b, 50), abs),
    "set union": pairwise(operator.or_, lambda value: {int(value)}),
    "list of a set": pairwise(lambda a, b: list(set(a + b)), lambda value: [int(value) * 8]),
    "list extension": pairwise(operator.iadd, lambda value: [value]),
    "concatenation": pairwise(lambda a, b: f"{a},{b}", str),
    "counters": pairwise(operator.add, lambda value: Counter([int(value)])),
    "dict update": pairwise(operator.or_, lambda value: {int(value): value}),
    "arrays": pairwise(operator.iadd, lambda value: np.array([value, 1 / 3])),
    "single precision": pairwise(operator.add, lambda value: np.array([value, -value], np.float32)),
    "matrices": pairwise(operator.matmul, lambda value: np.array([[1, value], [0.1, 1]])),
    "top three with ties": pairwise(lambda a, b: heapq.nlargest(3, a + b, key=int), lambda value: [value]),
    "a random pick": pairwise(lambda a, b: random.choice([a, b])),
    "sum and count": combined(totals, lambda pairs: ratio(totals(pairs)), lambda value: (value, 1)),
    "rounded at the end": combined(sum, lambda values: f"{sum(values) / 2:.2f} {round(sum(values), 1)}"),
    "a reducer that raises on a sample": combined(
        lambda lists: functools.reduce(operator.add, lists),
        lambda lists: functools.reduce(operator.add, lists)[12],
        lambda value: [value],
    ),
    "objects without equality": combined(sum, lambda values: random.Random(sum(values))),
    "mean": aggregate(lambda: (0, 0), tally, lambda a, b: totals([a, b]), ratio),
    "pooled variance": aggregate(lambda: (0, 0, 0), welford, chan),
    "sums of squares far from zero": aggregate(
        lambda: np.zeros(3),
        lambda state, value: state + (value + 1e7) ** np.arange(3),
        operator.add,
        lambda state: state[2] / state[0] - (state[1] / state[0]) ** 2,
    ),
}
