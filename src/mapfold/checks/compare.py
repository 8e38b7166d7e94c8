"""Whether two results really differ, allowing for float rounding and for what cannot be compared."""

import copy
import dataclasses
import datetime as dt
import enum
import numbers
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_EXACT = (type(None), str, bytes, dt.date, dt.time, enum.Enum)
_NUMBER = re.compile(r'(?<![\w"])(-?[0-9]{1,300}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?)(?![\w"])')
_INEXACT = float | complex | np.inexact


def _parts(value: Any) -> Sequence[Any] | None:
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else [value[()]]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
    return None


def differ(expected: Any, found: Any, nudged: Sequence[Any] = (), scale: float = 0.0) -> bool:
    """True only if the results are known to differ.

    `nudged` are the expected results for inputs that were moved by about their rounding error, which
    shows how much rounding can matter. `scale` is the size of the numbers in the input.
    """
    if isinstance(expected, dt.timedelta) and isinstance(found, dt.timedelta):
        return abs(expected - found) > dt.timedelta(microseconds=16)
    if isinstance(expected, numbers.Number | np.bool_) and isinstance(found, numbers.Number | np.bool_):
        return _numbers_differ(expected, found, [n for n in nudged if isinstance(n, numbers.Number)], scale)
    if any(not differ(other, found) for other in nudged):
        return False
    if isinstance(expected, Mapping) and isinstance(found, Mapping):
        if differ(set(expected), set(found)):
            return True
        return any(
            differ(value, found[key], [n[key] for n in nudged if isinstance(n, Mapping) and key in n], scale)
            for key, value in expected.items()
            if key in found
        )
    if isinstance(expected, set | frozenset) and isinstance(found, set | frozenset):
        return not is_rearranged(list(expected - found), list(found - expected))
    left, right = _parts(expected), _parts(found)
    if left is not None and right is not None:
        others = [parts for parts in map(_parts, nudged) if parts is not None and len(parts) == len(left)]
        return len(left) != len(right) or any(
            differ(a, b, rest, scale) for a, b, *rest in zip(left, right, *others)
        )
    known = (*_EXACT, numbers.Number, Mapping, set, frozenset, list, tuple)
    return isinstance(expected, known) and isinstance(found, known) and bool(expected != found)


def _numbers_differ(expected: Any, found: Any, nudged: list[Any], scale: float) -> bool:
    if expected == found or found in nudged:
        return False
    if isinstance(expected, numbers.Rational) and isinstance(found, numbers.Rational):
        return True
    precision = max(
        (float(np.finfo(n.real.dtype).eps) for n in (expected, found) if isinstance(n, np.inexact)), default=0
    )
    try:
        left, right, *others = map(complex, (expected, found, *nudged))
    except OverflowError:
        return False
    if not np.isfinite([left, right, *others]).all():  # a partial result may have overflowed
        return bool(np.isfinite(left) != np.isfinite(right) and scale < 1e15 and np.isfinite(others).all())
    noise = max((abs(left - other) for other in others), default=0.0)
    slack = max(1e-9, 32 * precision) * max(abs(left), abs(right)) + 30 * noise + 1e-14 * min(scale, 1e300)
    return abs(left - right) > slack


def is_rearranged(expected: Any, found: Any) -> bool:
    """Whether the two are alike but for the order within their lists and strings."""
    if isinstance(expected, str) and isinstance(found, str):
        return sorted(expected) == sorted(found)
    if isinstance(expected, Mapping) and isinstance(found, Mapping):
        return expected.keys() == found.keys() and all(
            is_rearranged(expected[key], found[key]) for key in expected
        )
    left, right = _parts(expected), _parts(found)
    if left is None or right is None:
        return not differ(expected, found)
    rest = list(right)
    for item in left:
        match = next((index for index, other in enumerate(rest) if is_rearranged(item, other)), None)
        if match is None:
            return False
        del rest[match]
    return not rest


def nudge(value: Any, sign: Callable[[float], float]) -> Any:
    """A copy with each float moved by a little more than its rounding error, times `sign`."""
    if isinstance(value, _INEXACT) or (isinstance(value, np.ndarray) and value.dtype.kind in "fc"):
        step = 1e-13 if np.result_type(value).itemsize >= 8 else 8 * np.finfo(np.result_type(value)).eps
        number: Any = value
        return number + abs(number) * step * sign(float(np.real(np.sum(number))))
    if isinstance(value, list | tuple):
        items = [nudge(item, sign) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        moved = copy.copy(value)
        for key, item in value.items():
            moved[key] = nudge(item, sign)
        return moved
    if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        vars(record := copy.copy(value)).update(nudge(vars(value), sign))
        return record
    return value


def midway(left: Any, right: Any) -> Any:
    """The mean of the floats of two results."""
    if isinstance(left, _INEXACT) and isinstance(right, _INEXACT):
        return (left + right) / 2
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return {key: midway(value, right.get(key)) for key, value in left.items()}
    ours, theirs = _parts(left), _parts(right)
    return left if ours is None or theirs is None else list(map(midway, ours, theirs))


def magnitudes(value: Any) -> Iterator[float]:
    """The sizes of the numbers in a value."""
    if isinstance(value, numbers.Real):
        yield float(min(abs(value), 1e300)) if value == value else 0.0  # type: ignore[call-overload]
    else:
        for part in (value.values() if isinstance(value, Mapping) else _parts(value)) or ():
            yield from magnitudes(part)


def parts_of_line(line: bytes) -> tuple[Any, ...]:
    """A line's numbers, which may then differ by rounding, and the text between them."""
    parts: list[Any] = _NUMBER.split(line.decode(errors="backslashreplace"))
    parts[::2] = [part.strip() for part in parts[::2]]
    parts[1::2] = [int(part) if part.lstrip("-").isdigit() else float(part) for part in parts[1::2]]
    return _Line(part for part in parts if part != "")


class _Line(tuple[Any, ...]):
    def __repr__(self) -> str:
        return " ".join(map(str, self))
