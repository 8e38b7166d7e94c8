"""Other tools' Arrow data as columns of records."""

import datetime as dt
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.columns import buffers, packing
from mapfold.columns.buffers import BOOL, BYTES, DATE, DATETIME, FLOAT, INT, NONE, STR
from mapfold.errors import InputError

_NATIVE = {
    INT: (pa.types.is_integer,),
    FLOAT: (pa.types.is_floating,),
    STR: (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    BYTES: (
        pa.types.is_binary,
        pa.types.is_large_binary,
        pa.types.is_binary_view,
        pa.types.is_fixed_size_binary,
    ),
    BOOL: (pa.types.is_boolean,),
    NONE: (pa.types.is_null,),
    DATE: (pa.types.is_date,),
    DATETIME: (lambda kind: pa.types.is_timestamp(kind) and kind.tz is None,),
}
_DAYS = [(day - dt.date(1970, 1, 1)).days for day in (dt.date.min, dt.date.max)]
_RANGES = {DATE: _DAYS, DATETIME: [_DAYS[0] * 86_400_000_000, (_DAYS[1] + 1) * 86_400_000_000 - 1]}


def tuple_names(width: int) -> list[str]:
    """A tuple is stored as a struct with these fields, as Spark stores it."""
    return [f"_{number}" for number in range(1, width + 1)]


@contextmanager
def holding(place: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"{place()}: Python cannot hold a value: {error}") from None


def records_of(batch: pa.RecordBatch) -> pa.Array:
    """The rows, as a column of dicts."""
    if not batch.num_columns:
        return packing.pack([{}] * len(batch))
    if len(set(batch.schema.names)) < batch.num_columns:
        raise ValueError(f"two of the columns {batch.schema.names} have the same name")
    return packing.struct_of(dict, batch.schema.names, list(map(column_of, batch.columns)))


def column_of(array: pa.Array) -> pa.Array:
    """The values as `to_pylist` gives them, but with maps as dicts and stored tuples as tuples."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return pc.take(column_of(array.dictionary), array.indices)
    if pa.types.is_struct(kind) and kind.num_fields:
        if array.null_count:
            return (
                packing.spread(column_of(array.drop_null()), buffers.valid_rows(array))
                if array.null_count < len(array)
                else pa.nulls(len(array))
            )
        fields = list(map(column_of, array.flatten()))
        return (
            packing.tuples(*fields)
            if kind.names == tuple_names(len(fields))
            else packing.struct_of(dict, kind.names, fields)
        )
    for native, tests in _NATIVE.items():
        if any(test(kind) for test in tests):
            with suppress(pa.ArrowInvalid):  # past 63 bits, or finer than a microsecond
                column = array.cast(native)
                if native not in _RANGES or _within(column, *_RANGES[native]):
                    return column
    return packing.pack(_objects(array))


def _within(column: pa.Array, least: int, most: int) -> bool:
    values = buffers.to_numpy(column.drop_null())
    return bool(least <= values.min(initial=0) and values.max(initial=0) <= most)


def _objects(array: pa.Array) -> list[Any]:
    kind = array.type
    if pa.types.is_timestamp(kind):
        with suppress(pa.ArrowInvalid):
            array = array.cast(pa.timestamp("us", kind.tz))
    if not pa.types.is_nested(kind) or not hasattr(array, "offsets"):
        return array.to_pylist()
    offsets = buffers.to_numpy(array.offsets).tolist()
    inner = array.values[offsets[0] : offsets[-1]]
    is_map = pa.types.is_map(kind)
    items = packing.unpack(packing.tuples(*map(column_of, inner.flatten())) if is_map else column_of(inner))
    lists = (items[start - offsets[0] : stop - offsets[0]] for start, stop in zip(offsets, offsets[1:]))
    return [
        (dict(found) if is_map else found) if valid else None
        for found, valid in zip(lists, buffers.valid_rows(array).tolist())
    ]
