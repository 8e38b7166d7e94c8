"""Picks real values from a running task for the laws to try, at a bounded cost."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold import keys as key_encoding
from mapfold.checks import findings, laws
from mapfold.checks.subjects import Combiner, Subject
from mapfold.columns import buffers, packing
from mapfold.columns.buffers import FLOAT, INT, Vector
from mapfold.columns.groups import Groups
from mapfold.columns.ordering import Grouping
from mapfold.errors import Error
from mapfold.report import Finding
from mapfold.settings import KB

_VALUES = 8  # of each key
_LARGEST = 256 * KB  # of the values in one sample, and of a real partial state
_TIME_SHARE, _TIME_GRANT = 0.01, 0.25  # of the task's time, and the seconds allowed beyond that


class Refuted(Error):
    """A merge is wrong. With `droppable`, the step has a right answer without it."""

    def __init__(self, finding: Finding, droppable: bool) -> None:
        super().__init__(finding, droppable)
        self.finding, self.droppable = finding, droppable

    def __str__(self) -> str:
        return self.finding.message


class Probe(NamedTuple):
    """A subject, and where its values and states are within the step's, as a path of field numbers."""

    subject: Subject
    value_path: tuple[int, ...] = ()
    state_path: tuple[int, ...] = ()


def _at(column: pa.Array, path: tuple[int, ...]) -> pa.Array:
    for index in path:
        column = column.field(index)
    return column


def _odd_rows(values: pa.Array) -> list[int]:
    """Rows where a wrong merge is likeliest to show: the least and greatest, and a None."""
    rows = [int(buffers.valid_rows(values).argmin())] if values.null_count else []
    if values.type in (INT, FLOAT):
        return [*rows, int(buffers.to_numpy(values).argmin()), int(buffers.to_numpy(values).argmax())]
    if packing.shape_of(values):
        return [row for field in values.flatten()[:3] for row in _odd_rows(field)]
    return rows


class Checker:
    """Checks the batches of one task. It raises `Refuted`."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        self._probes = probes
        self._began, self._spent, self._batches = time.monotonic(), 0.0, 0
        self._checked = False
        self._samples: list[tuple[int, pa.Array, pa.Array]] = []  # group, key, values
        self.kept: list[tuple[pa.Array, pa.Array]] = []  # for a check across tasks

    def check_values(self, keys: pa.Array, values: pa.Array, by: Grouping) -> None:
        """Sample some keys of a batch that is about to be combined, and try their values."""
        if not self._probes:
            return
        began = time.monotonic()
        self._batches += 1
        rng = np.random.default_rng(self._batches)
        wanted: dict[int, list[int]] = {group: [] for group in (int(by.counts.argmax()), 0, by.size - 1)}
        for row in [*_odd_rows(values)[:4], *rng.integers(len(keys), size=2).tolist()]:
            wanted.setdefault(int(by.codes[row]), []).append(row)
        self._samples = []
        for group in list(wanted)[-3:] if self._batches > 1 else wanted:
            rows = _spread(np.flatnonzero(by.codes == group), wanted[group], rng)
            self._samples.append((group, buffers.take(keys, rows[:1]), _bounded(buffers.take(values, rows))))
        if len(self.kept) < 16:
            self.kept += [(key, sample) for _, key, sample in self._samples if sample.nbytes < _LARGEST // 8]
        self._spent += time.monotonic() - began
        for _, key, sample in () if self._probes[0].subject.one_pass else self._samples:
            self.check(key, sample)

    def check_states(self, combined: Groups) -> None:
        """Try the first sampled keys again, going on from their real partial states."""
        for group, key, sample in self._samples[:3]:
            if group < len(combined.keys) and combined.keys[group : group + 1].equals(key):
                states = combined.values[combined.offsets[group] : combined.offsets[group + 1]]
                if states.nbytes <= _LARGEST:
                    self.check(key, sample, states)

    def check(self, key: pa.Array, values: pa.Array, states: pa.Array | None = None) -> None:
        began = time.monotonic()
        left = _TIME_GRANT + _TIME_SHARE * (began - self._began) - self._spent
        if left <= 0 and self._checked:
            return
        for subject, value_path, state_path in self._probes:
            earlier = [] if states is None else packing.unpack(_at(states, state_path))
            sample = subject.values_of(_at(values, value_path))
            partials = [earlier] if earlier and isinstance(subject, Combiner) else earlier
            example = laws.refute(
                subject, packing.value_at(key, 0), sample, partials, self._batches, began + left
            )
            if example:
                raise Refuted(findings.finding(example), subject.can_drop(sample))
        self._checked = True
        self._spent += time.monotonic() - began

    def check_across(self, kept: Sequence[tuple[pa.Array, pa.Array]]) -> None:
        """Try the values that different tasks sampled for the same key, in the tasks' order."""
        by_key: dict[bytes, tuple[pa.Array, list[pa.Array]]] = {}
        for key, values in kept:
            by_key.setdefault(key_encoding.encode(packing.value_at(key, 0)), (key, []))[1].append(values)
        rng = np.random.default_rng(0)
        one_pass, picked = self._probes[0].subject.one_pass, []
        for key, samples in [item for item in by_key.values() if one_pass or len(item[1]) > 1][:8]:
            values = packing.concat(samples)
            rows = _spread(np.arange(len(values)), [0, len(values) - 1, *_odd_rows(values)], rng)
            picked.append((key, buffers.take(values, rows)))
        for key, values in [(pa.nulls(1), _interleaved(picked[:5]))] if one_pass else picked:
            self.check(key, values)


def _interleaved(samples: Sequence[tuple[pa.Array, pa.Array]]) -> pa.Array:
    """The keys' pairs in turn, so that any cut parts them all. Few values are repeated."""
    pairs = (
        packing.tuples(key, values[turn % len(values) :][:1]) for turn in range(7) for key, values in samples
    )
    return packing.concat(list(pairs))


def _spread(rows: Vector, wanted: list[Any], rng: np.random.Generator) -> Vector:
    """A few of the rows, in order, with the wanted ones among them."""
    if len(rows) <= _VALUES:
        return rows
    return np.array(sorted({*wanted, *rows[rng.integers(len(rows), size=_VALUES - 2)].tolist()}))


def _bounded(values: pa.Array) -> pa.Array:
    return values[: max(2, int(buffers.running_bytes(values).searchsorted(_LARGEST)))]
