"""Drains records into a column, freezing each as it comes.

Records mostly have the layout of the batch before. A loop is written for that layout, which takes each record
apart as it checks it. That is about twice as fast as freezing whole records, and then packing them.
"""

import functools
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any

import pyarrow as pa

from mapfold.columns import packing
from mapfold.columns.packing import freeze
from mapfold.errors import BadRecord, show

Layout = Any  # None for any value, or else a type, the names of its fields, and their layouts
_PAIR = tuple, ("0", "1"), (None, None)
_MOST_FIELDS = 32


def as_pair(record: Any) -> Any:
    if not isinstance(record, tuple | list) or len(record) != 2:
        raise BadRecord(f"Expected a (key, value) pair, but got the {type(record).__name__} {show(record)}.")
    return record


def _layout(column: pa.Array) -> Layout:
    if (shape := packing.shape_of(column)) is None or column.type.num_fields > _MOST_FIELDS:
        return None
    return shape, tuple(packing.names_of(column)), tuple(map(_layout, column.flatten()))


def _leaves(column: pa.Array, layout: Layout) -> Iterator[type | None]:
    """The type to expect in each of the layout's columns."""
    if layout is None:
        yield packing.KINDS.get(column.type)
    else:
        yield from chain.from_iterable(map(_leaves, column.flatten(), layout[2]))


def _assembled(layout: Layout, leaves: Iterator[pa.Array]) -> pa.Array:
    if layout is None:
        return next(leaves)
    return packing.struct_of(layout[0], layout[1], [_assembled(inner, leaves) for inner in layout[2]])


@functools.lru_cache(64)
def _loop(layout: Layout, trusted: bool) -> Callable[..., Any]:
    """It gives each leaf's values with their one type, if they have one, and the record that did not fit, if any."""
    scope: dict[str, Any] = {"freeze": freeze}
    body, leaves, numbers = list[str](), list[str](), count()

    def take_apart(name: str, own: Layout, checks: bool = True) -> None:
        if own is None:
            leaves.append(name)
            return
        fields = [f"v{next(numbers)}" for _ in own[1]]
        scope[f"shape_{name}"], listed = own[0], ", ".join(fields) + ","
        body.extend([f"if type({name}) is not shape_{name} or len({name}) != {len(fields)}: break"] * checks)
        if own[0] is not tuple:
            scope.update({f"name_{field}": text for field, text in zip(fields, own[1])})
            body.append(f"{listed} = {name}")
            body.extend(
                f"if {v} is not name_{v} and (type({v}) is not str or {v} != name_{v}): break" for v in fields
            )
        body.append(f"{listed} = {name}" + ".values()" * (own[0] is not tuple))
        for field, inner in zip(fields, own[2]):
            take_apart(field, inner)

    take_apart("record", layout, checks=not trusted)
    for v in leaves:
        body += [f"if type({v}) is not kind_{v}: {v}, all_{v} = freeze({v}), None", f"list_{v}.append({v})"]
    found = ", ".join(f"(list_{v}, all_{v})" for v in leaves)
    lines = [
        f"def loop(records, {', '.join(f'kind_{v}' for v in leaves)}):",
        *(f"    list_{v}, all_{v} = [], kind_{v}" for v in leaves),
        "    for record in records:",
        *(f"        {line}" for line in body),
        f"    else: return [{found}], []",
        f"    return [{found}], [record]",
    ]
    exec(compile("\n".join(lines), __file__, "exec"), scope)
    return scope["loop"]


class Taker:
    """With `pairs`, every record must be one. `trusted` says that each is known to be a tuple of two."""

    def __init__(self, pairs: bool, trusted: bool) -> None:
        self._pairs, self._trusted = pairs, pairs and trusted
        self._layout: Layout = _PAIR if pairs else None
        self._kinds: list[type | None] = [None] * (1 + pairs)

    def __call__(self, records: Iterator[Any]) -> pa.Array:
        column, misfit = _taken(records, self._layout, self._kinds, self._trusted)
        if misfit:
            rest: Iterator[Any] = chain(misfit, records)
            rest = (as_pair(record) for record in rest) if self._pairs else rest
            general, _ = _taken(rest, _PAIR if self._pairs else None, [None] * (1 + self._pairs), True)
            column = packing.concat([column, general])
        if len(column) > 8:  # a few records do not repay writing a loop
            self._layout = _layout(column)
            self._kinds = list(_leaves(column, self._layout))
        return column


def _taken(
    records: Iterator[Any], layout: Layout, kinds: list[Any], trusted: bool
) -> tuple[pa.Array, list[Any]]:
    leaves, misfit = _loop(layout, trusted)(records, *kinds)
    return _assembled(layout, (packing.pack(values, kind) for values, kind in leaves)), misfit
