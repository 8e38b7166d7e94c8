"""One byte encoding for every kind of key.

Two keys have the same encoding when a dict would group them, and encodings sort in the documented
key order. No encoding is a prefix of another, so they can be joined, and inverting the bytes
reverses the order.
"""

import dataclasses
import datetime as dt
import enum
import math
import struct
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from mapfold.errors import BadRecord, show

(
    _END, _NONE, _NUMBER, _NAN, _STR, _BYTES, _DATE, _NAIVE, _AWARE, _TIME, _AWARE_TIME, _DURATION, _NAT,
    _TUPLE, _COMPLEX, _ENUM, _SET, _DATACLASS, _LIST, _DICT,
) = (bytes([tag]) for tag in range(20))  # fmt: skip

_INVERSE = bytes(range(255, -1, -1))
_LARGEST = Fraction(sys.float_info.max)
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_ADVICE: dict[type, str] = {
    list: "Use a tuple",
    set: "Use a frozenset",
    dict: "Use a tuple of its values",
    bytearray: "Use bytes",
    np.ndarray: "Use tuple(array.tolist())",
}


def invert(encoded: bytes) -> bytes:
    return encoded.translate(_INVERSE)


def encode(key: Any, loose: bool = False) -> bytes:
    """The encoding of `key`. With `loose`, lists, sets and dicts are allowed too.

    >>> encode(1) == encode(1.0) == encode(True)
    True
    >>> sorted([(1,), "a", 2.5, None, 2], key=encode)
    [None, 2, 2.5, 'a', (1,)]
    """
    simple = _SIMPLE.get(type(key))
    if simple is not None:
        return simple(key)
    if isinstance(key, tuple):
        return _sequence(_TUPLE, key, loose)
    if isinstance(key, np.datetime64 | np.timedelta64):
        return _numpy_time(key)
    if isinstance(key, np.generic):
        return _number(key) if isinstance(key, np.longdouble) else encode(key.item(), loose)
    for base, simple in _SIMPLE.items():
        if isinstance(key, base):
            return simple(key)
    if isinstance(key, enum.Enum):
        names = list(type(key).__members__)
        place = key.value if isinstance(key, enum.Flag) else names.index(key.name)
        return _ENUM + _class_name(key) + _integer(place)
    if isinstance(key, frozenset) or (loose and isinstance(key, set)):
        return _SET + b"".join(sorted({encode(item, loose) for item in key})) + _END
    if dataclasses.is_dataclass(key) and not isinstance(key, type):
        if loose or key.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            values = (getattr(key, field.name) for field in dataclasses.fields(key) if field.compare)
            return _sequence(_DATACLASS + _class_name(key), values, loose)
        raise BadRecord(f"{show(key)} cannot be a key. Declare its class with @dataclass(frozen=True).")
    if loose and isinstance(key, list):
        return _sequence(_LIST, key, loose)
    if loose and isinstance(key, dict):
        return _DICT + b"".join(sorted(encode(item, loose) for item in key.items())) + _END
    advice = next((text for kind, text in _ADVICE.items() if isinstance(key, kind)), None)
    raise BadRecord(
        f"{show(key)} cannot be a key, or part of one: it is a {type(key).__name__}. "
        f"{advice or 'Use a str, a number, or a tuple or frozen dataclass of the fields that identify it'}."
    )


def _sequence(tag: bytes, items: Iterable[Any], loose: bool) -> bytes:
    return tag + b"".join([encode(item, loose) for item in items]) + _END


def _class_name(key: object) -> bytes:
    return _text(f"{type(key).__module__}.{type(key).__qualname__}")


def _text(key: str) -> bytes:
    return _STR + key.encode("utf-8", "surrogatepass").replace(b"\0", b"\0\xff") + b"\0\0"


def _binary(key: bytes) -> bytes:
    return _BYTES + key.replace(b"\0", b"\0\xff") + b"\0\0"


def _integer(n: int) -> bytes:
    size = (n.bit_length() + 7) // 8
    body = size.to_bytes(4) + abs(n).to_bytes(size)
    return b"\1" + invert(body) if n < 0 else b"\2" + body


def _float(key: float) -> bytes:
    if key != key:
        return _NAN
    bits = struct.pack(">d", key or 0.0)
    return _NUMBER + (invert(bits) if key < 0 else bytes([bits[0] | 0x80]) + bits[1:]) + b"\2"


def _int(key: int) -> bytes:
    return _float(float(key)) if -(2**53) <= key <= 2**53 else _number(key)


def _number(key: Any) -> bytes:
    """The nearest float, then on which side of it the number lies, then its continued fraction."""
    try:
        exact = Fraction(*key.as_integer_ratio())
    except ValueError:
        return _NAN
    except OverflowError:
        return _float(float(key))
    nearest = float(max(-_LARGEST, min(exact, _LARGEST)))
    if exact == nearest:
        return _float(nearest)
    terms = []
    top, bottom = exact.as_integer_ratio()
    while bottom:
        terms.append(_integer(top // bottom))
        top, bottom = bottom, top % bottom
    terms.append(b"\3")  # an infinite term ends the fraction
    terms[1::2] = map(invert, terms[1::2])
    return _float(nearest)[:-1] + (b"\1" if exact < nearest else b"\3") + b"".join(terms)


def _complex(key: complex) -> bytes:
    if math.isnan(key.real) or math.isnan(key.imag):
        return _NAN
    return _COMPLEX + _float(key.real) + _float(key.imag) if key.imag else _float(key.real)


def _nanoseconds(span: dt.timedelta) -> bytes:
    return _integer(span // _MICROSECOND * 1000 + getattr(span, "nanoseconds", 0))


def _datetime(key: dt.datetime) -> bytes:
    if key != key:
        return _NAT
    offset, since = key.utcoffset(), key.replace(tzinfo=None) - _EPOCH
    return _NAIVE + _nanoseconds(since) if offset is None else _AWARE + _nanoseconds(since - offset)


def _time(key: dt.time) -> bytes:
    offset, since = key.utcoffset(), dt.datetime.combine(_EPOCH, key, None) - _EPOCH
    return _TIME + _nanoseconds(since) if offset is None else _AWARE_TIME + _nanoseconds(since - offset)


def _numpy_time(key: Any) -> bytes:
    plain = key.item()
    if plain is None:
        return _NAT
    if not isinstance(plain, int):
        return encode(plain)
    tag, unit = (_NAIVE, "M8[ns]") if isinstance(key, np.datetime64) else (_DURATION, "m8[ns]")
    return tag + _integer(int(key.astype(unit).astype(np.int64)))


_SIMPLE: dict[type, Callable[[Any], bytes]] = {
    str: _text,
    int: _int,
    bool: _int,
    float: _float,
    type(None): lambda key: _NONE,
    bytes: _binary,
    dt.datetime: _datetime,
    dt.date: lambda key: _DATE + _integer(key.toordinal()),
    dt.time: _time,
    dt.timedelta: lambda key: _DURATION + _nanoseconds(key),
    Decimal: _number,
    Fraction: _number,
    complex: _complex,
}
