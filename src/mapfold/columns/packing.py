"""Lists of Python values as Arrow columns that give back exactly what went in.

A column's Arrow type says how to read it. Values of one exact simple type, with or without None,
are native. Tuples of one length, and dicts with the same str keys, are structs with a column for
each field. Anything else is pickled value by value.
"""

import datetime as dt
import functools
import operator
import pickle
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.columns import buffers, objects
from mapfold.columns.buffers import BOOL, BYTES, DATE, DATETIME, FLOAT, INT, NONE, STR, Vector
from mapfold.columns.row import Row
from mapfold.errors import BadRecord, show

PICKLED = pa.struct([("pickle", BYTES)])
IMMUTABLE = frozenset(
    {type(None), bool, int, float, complex, str, bytes, dt.date, dt.datetime, dt.time, dt.timedelta, Decimal}
)
KINDS = {STR: str, BYTES: bytes, INT: int, FLOAT: float, BOOL: bool, DATE: dt.date, DATETIME: dt.datetime}

# The first character of a struct's field names tells which Python type it stands for.
_MARKS: dict[type, str] = {tuple: "#", dict: ".", Row: "~"}
_SHAPES = {mark: shape for shape, mark in _MARKS.items()}
_MOST_FIELDS = 256
_MOST_DEPTH = 6
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)


class Pickled:
    """A value pickled as it was emitted. It unpickles as the value itself."""

    __slots__ = ("data",)

    def __init__(self, value: Any) -> None:
        self.data = _pickle(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return objects.loads, (self.data,)


def _pickle(value: Any) -> bytes:
    if type(value) is Pickled:
        return value.data
    try:
        return objects.dumps(value)
    except (TypeError, AttributeError, RecursionError, pickle.PicklingError) as error:
        raise BadRecord(f"{show(value)} cannot be pickled: {error}") from None


def freeze(value: Any, _flat: Callable[[Any], bool] = IMMUTABLE.issuperset) -> Any:
    """Something that `pack` takes for `value`, and that later changes to `value` do not reach."""
    kind = type(value)
    if kind is tuple:
        return value if _flat(map(type, value)) else tuple(map(freeze, value))
    if kind in IMMUTABLE:
        return value
    if (kind is dict or kind is Row) and _flat(map(type, value.values())):
        return kind(value)
    return Pickled(value)


def pack(values: Sequence[Any], kind: type | None = None, depth: int = 0) -> pa.Array:
    """The column of `values`. Pass `kind` when it is known to be the exact type of them all.

    >>> unpack(pack([(1, "a"), (2.5, None)]))
    [(1, 'a'), (2.5, None)]
    """
    if kind is None:
        kinds = set(map(type, values))
        if kinds <= {type(None)}:
            return pa.nulls(len(values))
        if type(None) in kinds:
            valid = np.array([value is not None for value in values])
            return spread(pack([value for value in values if value is not None], None, depth), valid)
        kind = kinds.pop() if len(kinds) == 1 else object
    if kind is type(None):
        return pa.nulls(len(values))
    column = None
    if kind in _MARKS:
        column = _pack_fields(values, kind, depth) if depth < _MOST_DEPTH else None
    elif kind in _NATIVE:
        try:
            column = _NATIVE[kind](values)
        except (UnicodeEncodeError, struct.error):  # a lone surrogate, or an int past 64 bits
            column = None
    return _pickled(values) if column is None else column


def spread(column: pa.Array, valid: Vector) -> pa.Array:
    """The column's values at the places where `valid` is true, and None elsewhere."""
    return buffers.take(column, np.maximum(np.cumsum(valid) - 1, 0), valid)


def repeated(value: Any, count: int) -> pa.Array:
    one = pack([value])
    if one.type in (INT, FLOAT):
        return buffers.from_numpy(np.full(count, buffers.to_numpy(one)[0]))
    return pa.nulls(count) if value is None else buffers.take(one, np.zeros(count, np.int64))


def _pickled(values: Sequence[Any]) -> pa.Array:
    return pa.StructArray.from_arrays([buffers.from_bytes(list(map(_pickle, values)))], ["pickle"])


def _numbers(kind: pa.DataType, code: str, values: Sequence[Any]) -> pa.Array:
    data = struct.Struct(f"{len(values)}{code}").pack(*values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def _datetimes(values: Sequence[dt.datetime]) -> pa.Array | None:
    if any(value.tzinfo is not None or value.fold for value in values):
        return None
    return _numbers(DATETIME, "q", [(value - _EPOCH) // _MICROSECOND for value in values])


def _dates(values: Sequence[dt.date]) -> pa.Array:
    days = np.fromiter(map(dt.date.toordinal, values), np.int32, len(values))
    return buffers.from_numpy(days - _EPOCH.toordinal()).view(DATE)


_NATIVE: dict[type, Callable[[Any], pa.Array | None]] = {
    str: buffers.from_strings,
    bytes: buffers.from_bytes,
    int: functools.partial(_numbers, INT, "q"),
    float: functools.partial(_numbers, FLOAT, "d"),
    bool: lambda values: buffers.from_numpy(np.frombuffer(bytes(values), bool)),
    dt.date: _dates,
    dt.datetime: _datetimes,
}


def _pack_fields(values: Sequence[Any], shape: type, depth: int) -> pa.Array | None:
    width = len(values[0])
    if not 0 < width <= _MOST_FIELDS or operator.countOf(map(len, values), width) != len(values):
        return None
    names = list(map(str, range(width)) if shape is tuple else values[0])
    cells = list(chain.from_iterable(values))
    if shape is not tuple:
        if set(map(type, names)) != {str} or not "".join(names).isprintable() or cells != names * len(values):
            return None
        cells = list(chain.from_iterable(map(dict.values, values)))
    return struct_of(shape, names, [pack(cells[index::width], None, depth + 1) for index in range(width)])


def struct_of(shape: type, names: Sequence[str], fields: Sequence[pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(fields, [_MARKS[shape] + name for name in names])


def tuples(*fields: pa.Array) -> pa.Array:
    """The column of tuples that has these columns as fields."""
    return struct_of(tuple, [str(index) for index in range(len(fields))], fields)


def shape_of(column: pa.Array) -> type | None:
    """tuple, dict or Row for a column that has a column for each field and no None."""
    return None if column.null_count else _shape(column.type)


def _shape(kind: pa.DataType) -> type | None:
    return _SHAPES.get(kind.field(0).name[0]) if pa.types.is_struct(kind) else None


def is_exact(kind: pa.DataType) -> bool:
    """Whether equal values of such a column are the same in every way, unlike 1 and 1.0, or 0.0 and -0.0."""
    if pa.types.is_struct(kind):
        return _shape(kind) is tuple and all(is_exact(field.type) for field in kind)
    return kind != FLOAT


def names_of(column: pa.Array) -> list[str]:
    return [sys.intern(field.name[1:]) for field in column.type]


def is_pairs(column: pa.Array) -> bool:
    return shape_of(column) is tuple and column.type.num_fields == 2


@functools.cache
def _dict_maker(width: int, shape: type) -> Callable[..., list[Any]]:
    """A comprehension over a dict display, which is three times as fast as `dict(zip(...))`."""
    keys, cells = (", ".join(f"{letter}{index}" for index in range(width)) for letter in "kv")
    display = ", ".join(f"k{index}: v{index}" for index in range(width))
    record = f"{{{display}}}" if shape is dict else f"Row({{{display}}})"
    return eval(f"lambda rows, {keys}: [{record} for {cells}, in rows]", {"Row": Row})


def unpack(column: pa.Array) -> list[Any]:
    """New Python objects for the values of a column."""
    kind = column.type
    if not pa.types.is_struct(kind):
        if kind in (INT, FLOAT) and not column.null_count:
            return buffers.to_numpy(column).tolist()
        if kind in (DATE, DATETIME) and not column.null_count:
            return buffers.to_numpy(column).astype("M8[D]" if kind == DATE else "M8[us]").tolist()
        if kind != DATETIME:
            return column.to_pylist()
    if column.null_count:
        present = iter(unpack(column.drop_null()))
        return [next(present) if valid else None for valid in buffers.valid_rows(column).tolist()]
    shape = _shape(kind)
    if shape is None:
        return objects.loads_all(column.field(0).to_pylist())
    rows = zip(*map(unpack, column.flatten()))
    return list(rows) if shape is tuple else _dict_maker(kind.num_fields, shape)(rows, *names_of(column))


def value_at(column: pa.Array, row: int) -> Any:
    return unpack(column.slice(row, 1))[0]


def pieces(column: pa.Array, rows: int = 4096, size: int = 1 << 20) -> Iterator[pa.Array]:
    """Slices that are small enough to unpack at once."""
    for start in range(0, len(column), rows):
        piece = column.slice(start, rows)
        if piece.nbytes <= size:
            yield piece
        else:
            yield from (piece[a:b] for a, b in pairwise(cut_points(buffers.running_bytes(piece), size)))


def cut_points(running: Vector, size: int) -> list[int]:
    """Row numbers from first to last, about `size` apart in the running total."""
    inner = np.searchsorted(running, np.arange(size, running[-1], size))
    return sorted({0, *inner.tolist(), len(running) - 1})


def iterate(column: pa.Array) -> Iterator[Any]:
    """The values of a column of any size, unpacked a little at a time."""
    return chain.from_iterable(map(unpack, pieces(column)))


def concat(columns: Sequence[pa.Array]) -> pa.Array:
    """One column of all the values. Only the fields whose types differ become pickled."""
    columns = [column for column in columns if len(column)] or [pa.nulls(0)]
    if len(columns) == 1:
        return columns[0]
    kinds = {column.type for column in columns} - {NONE}
    if len(kinds) <= 1:
        kind = kinds.pop() if kinds else NONE
        return pa.concat_arrays([c if c.type == kind else pa.nulls(len(c), kind) for c in columns])
    if any(column.null_count for column in columns):
        valid = np.concatenate([buffers.valid_rows(column) for column in columns])
        return spread(concat([column.drop_null() for column in columns]), valid)
    layouts = {tuple(kind.names) if _shape(kind) else None for kind in kinds}
    if len(layouts) == 1 and (names := layouts.pop()):
        fields = zip(*(column.flatten() for column in columns))
        return pa.StructArray.from_arrays([concat(field) for field in fields], names)
    parts = (
        piece for column in columns for piece in ([column] if column.type == PICKLED else pieces(column))
    )
    return pa.concat_arrays([part if part.type == PICKLED else _pickled(unpack(part)) for part in parts])


def gathered(columns: Iterable[pa.Array], size: int) -> Iterator[pa.Array]:
    """The same values, in columns of about `size` bytes or more."""
    held, total = [], 0
    for column in columns:
        held.append(column)
        if (total := total + column.nbytes) >= size:
            yield concat(held)
            held, total = [], 0
    if held:
        yield concat(held)
