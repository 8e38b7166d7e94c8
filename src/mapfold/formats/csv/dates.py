"""Dates and times as people spell them."""

import datetime as dt
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from mapfold.errors import BadRecord

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = r"""(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?
            \s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"""
_YEAR, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
_NUMERIC, *_PLAIN = (
    re.compile(spelling + _TIME, re.VERBOSE | re.IGNORECASE | re.ASCII)
    for spelling in (
        rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<then>\d\d?)(?P=mark){_YEAR}",
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"{_WEEKDAY}{_DAY}[-/\s](?P<month>[a-z]{{3,9}})\.?,?[-/\s]{_YEAR}",
        rf"{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.?[-/\s]{_DAY},?[-/\s]{_YEAR}",
    )
)


def day_first(batches: Iterable[Sequence[str]]) -> bool | None:
    """What the first cell that can be read only one way shows.

    It gives up once it has met cells, none of which puts a day and a month before its year.
    """
    in_doubt = False
    for cells in batches:
        for match in filter(None, (_NUMERIC.fullmatch(cell.strip()) for cell in cells)):
            first, then, in_doubt = int(match["first"]), int(match["then"]), True
            if (first > 12) != (then > 12):
                return first > 12
        if not in_doubt and any(cells):
            break
    return None


def parse(cell: str, kind: type, day_first: bool | None) -> dt.date:
    """The cell as a `date` or `datetime`.

    >>> parse("Apr 3, 2026 1:05 PM", dt.datetime, None)
    datetime.datetime(2026, 4, 3, 13, 5)
    """
    moment = _moment(cell.strip(), day_first)
    if kind is dt.date and moment.time() != dt.time():
        raise BadRecord("it has a time of day. Give the column the type datetime.")
    return moment.date() if kind is dt.date else moment


def _moment(cell: str, day_first: bool | None) -> dt.datetime:
    with suppress(ValueError):
        return dt.datetime.fromisoformat(cell)
    if match := _NUMERIC.fullmatch(cell):
        return _numeric(match, day_first)
    for match in filter(None, (spelling.fullmatch(cell) for spelling in _PLAIN)):
        named = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(match["month"].lower())]
        if named or match["month"].isdigit():
            return _assembled(match, named[0] if named else int(match["month"]), int(match["day"]))
    raise BadRecord("it is no known spelling. In types=, give the column a function that calls strptime.")


def _numeric(match: re.Match[str], day_first: bool | None) -> dt.datetime:
    first, then = int(match["first"]), int(match["then"])
    if day_first is None:
        if first != then and match["mark"] != ".":
            raise BadRecord(
                "it is ambiguous, as nothing in the column shows whether the day or the month comes first. "
                "Pass day_first=True or day_first=False."
            )
        day_first = True
    month, day = (then, first) if day_first else (first, then)
    if month > 12:
        raise BadRecord(
            f"the {'day' if day_first else 'month'} comes first in this column, and there is no month {month}."
        )
    return _assembled(match, month, day)


def _assembled(match: re.Match[str], month: int, day: int) -> dt.datetime:
    year, hour = int(match["year"]), int(match["hour"] or 0)
    if len(match["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as strptime does
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].upper() == "PM")
    zone = "Z" if (match["zone"] or "").isalpha() else match["zone"] or ""
    time = f"{hour:02}:{match['minute'] or '00'}:{match['second'] or '00'}{zone}"
    return dt.datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{time}")
