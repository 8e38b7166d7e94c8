"""Kernels for tuples, lists, dicts and matches. They pick among values, and compute little."""

from mapfold.columns.row import Row, find_name
from mapfold.lift import text
from mapfold.lift.numbers import Result
from mapfold.lift.values import (
    FAILED,
    MISSING,
    Const,
    Dct,
    Json,
    Lst,
    Mixed,
    Seq,
    Value,
    merge,
    numbers_of,
    of_numbers,
    of_objects,
    rows_with,
)


def item(sequence: Value, index: Const) -> Result:
    if isinstance(sequence, Seq):
        found = sequence.items[index.value]
        return Seq(found, sequence.kind) if index.kind is slice else found, False
    assert isinstance(sequence, Lst)
    if index.kind is slice:
        places = text.bounds(sequence.counts, index.value)
        return places and (Lst(sequence.starts + places[0], places[1], sequence.items), False)
    bad = sequence.counts < (index.value + 1 if index.value >= 0 else -index.value)
    rows = sequence.starts + (index.value if index.value >= 0 else sequence.counts + index.value)
    if bad.any():
        rows[bad] = rows[bad.argmin()]
    return FAILED if bad.all() else sequence.items.take(rows), bad


def _field(record: Value, name: str) -> Value:
    if isinstance(record, Json):
        return record.field(name)
    assert isinstance(record, Dct)
    found = find_name(name, record.fields) if record.kind is Row and name not in record.fields else name
    return record.fields.get(found, MISSING) if found is not None else MISSING


def field(record: Value, name: Const) -> Result:
    return (value := _field(record, name.value)), rows_with(value, MISSING)


def get(record: Value, name: Const, default: Value = Const(None)) -> Result:  # noqa: B008
    value = _field(record, name.value)
    if not isinstance(value, Mixed):
        return default if value is MISSING else value, False
    return merge(
        [(rows, default.take(rows) if part is MISSING else part) for rows, part in value.parts]
    ), False


def has_field(record: Value, name: Const) -> Result:
    missing = rows_with(_field(record, name.value), MISSING)
    return Const(not missing) if isinstance(missing, bool) else of_numbers(~missing), False


def length(container: Value) -> Result:
    if isinstance(container, Lst):
        return of_numbers(container.counts), False
    if isinstance(container, Seq | Dct):
        return Const(len(container.items if isinstance(container, Seq) else container.fields)), False
    return None


def truth(container: Value) -> Result:
    if isinstance(container, Lst):
        return of_numbers(container.counts > 0), False
    size = length(container)
    return size and (Const(size[0] != Const(0)), False)


def as_tuple(sequence: Value) -> Result:
    if isinstance(sequence, Seq):
        return Seq(sequence.items), False
    assert isinstance(sequence, Lst)
    if not 0 < (width := int(sequence.counts.max(initial=0))) <= 16 or sequence.counts.min() < width:
        return None
    return Seq([sequence.items.take(sequence.starts + place) for place in range(width)]), False


def look_up(table: Const, index: Value) -> Result:
    """`table[index]`, for a list that is not much longer than the batch."""
    places, size = numbers_of(index), len(table.value)
    if not 0 < size <= 16 * len(places) or not set(map(type, table.value)) <= {int, float, str}:
        return None
    return of_objects(list(table.value)).take(places % size), (places < -size) | (places >= size)


def group(match: Seq, *names: Const) -> Result:
    places = [
        (match.names or {})[name.value] if name.kind is str else name.value for name in names or [Const(0)]
    ]
    if min(places) < 0:
        return None
    found = [match.items[place] for place in places]
    return Seq(found) if len(found) > 1 else found[0], False


def groups(match: Seq) -> Result:
    return Seq(match.items[1:]), False


def groupdict(match: Seq) -> Result:
    return Dct({name: match.items[place] for name, place in (match.names or {}).items()}), False
