"""Catches a per-record function whose result depends on the records before it."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mapfold import context
from mapfold.checks import compare
from mapfold.checks.subjects import copied
from mapfold.errors import show
from mapfold.report import Finding


def _results(
    function: Callable[[Any], Any], kind: str, records: Iterable[Any], deadline: float = math.inf
) -> list[Any]:
    settle: Any = {"flat_map": lambda items: list(map(copied, items)), "filter": bool}.get(kind, copied)
    return [settle(function(copied(record))) for record in records if time.monotonic() < deadline]


def order_finding(name: str, kind: str, load: Callable[[], Any], records: Sequence[Any]) -> Finding | None:
    """Run fresh copies of a function over the records forwards and backwards."""
    try:
        with context.counting():
            forwards = _results(load(), kind, records, deadline=time.monotonic() + 1)
            backwards = _results(load(), kind, reversed(records[: len(forwards)]))[::-1]
    except Exception:
        return None
    for record, first, second in zip(records, forwards, backwards):
        if compare.differ(first, second):
            return Finding.of(
                "mapper",
                f"The function {name} depends on more than its record: {show(record)} gives {show(first)}, but "
                f"{show(second)} when the records come in another order. Each task has its own copy of the "
                "function's variables. Count with mf.count, and bring records together with a keyed step.",
                record=record,
                results=[first, second],
            )
    return None
