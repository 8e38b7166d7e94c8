"""Reads one JSON value from each line that is not blank."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import msgspec

from mapfold.errors import InputError, show
from mapfold.formats.base import Chunk, Needs
from mapfold.formats.stretches import Stretch
from mapfold.formats.text import Text

_decode = msgspec.json.Decoder().decode


class Jsonl(Text):
    """Gives what `json.loads` gives. msgspec reads all that is strict JSON."""

    def parse(self, needs: Needs, stretch: Stretch) -> Chunk:
        try:
            records = list(map(_decode, filter(None, _lines(stretch))))
        except (ValueError, RecursionError):
            records = list(_lenient(stretch))
        return Chunk(records, functools.partial(_where, stretch), len(stretch.data))


def _lines(stretch: Stretch) -> list[bytes]:
    return stretch.data.splitlines() if b"\r" in stretch.data else stretch.data.split(b"\n")


def _lenient(stretch: Stretch) -> Iterator[Any]:
    stretch.text()
    for number, line in enumerate(_lines(stretch)):
        if line.strip():
            try:
                yield _loads(line)
            except (ValueError, RecursionError) as error:
                cause = (
                    f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                )
                raise InputError(
                    f"{stretch.place(number)}: not a whole JSON value ({cause}): {show(line.decode())}"
                ) from None


def _loads(line: bytes) -> Any:
    try:
        return _decode(line)
    except ValueError:
        return json.loads(line.decode("utf-8-sig"))


@functools.lru_cache(1)
def _line_numbers(stretch: Stretch) -> list[int]:
    return [number for number, line in enumerate(_lines(stretch)) if line.strip()]


def _where(stretch: Stretch, index: int) -> str:
    return stretch.place(_line_numbers(stretch)[index])
