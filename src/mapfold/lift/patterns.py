"""Kernels for regular expressions, where Python's engine and Arrow's RE2 provably agree.

Each item that matches one character is spelled out as the characters of the batch that Python's own
engine matches with it, so classes, case and Unicode cannot differ. What is left is sequence, choice
and repetition of something that is never empty, for which both take the leftmost match by priority.
"""

import functools
import re
from collections.abc import Callable
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mapfold.columns import buffers
from mapfold.lift import text as strings
from mapfold.lift.numbers import Kernel, Result
from mapfold.lift.values import Col, Const, Seq, Unliftable, Value, merge

_SINGLE = {"LITERAL", "NOT_LITERAL", "ANY", "IN"}
_ANCHORS = {
    "AT_BEGINNING": "^",
    "AT_BEGINNING_STRING": "^",
    "AT_END": "$",
    "AT_END_STRING": "$",
    "AT_BOUNDARY": r"\b",
}


@functools.lru_cache(64)
def _parsed(pattern: re.Pattern[str]) -> Any:
    return _parser.parse(pattern.pattern, pattern.flags)


def _tester(tree: Any, item: Any) -> Callable[[str], Any]:
    return functools.cache(_compiler.compile(_parser.SubPattern(tree.state, [item])).fullmatch)


@functools.lru_cache(64)
def _one_class(pattern: re.Pattern[str]) -> tuple[Callable[[str], Any], bool] | None:
    """For a pattern such as `[a-z]` or `\\w+`: its test of a character, and whether it repeats."""
    tree = _parsed(pattern)
    items = list(tree)
    if pattern.pattern == r"\b\w+\b":
        items = items[1:2]
    repeats = (
        len(items) == 1 and items[0][0] is _parser.MAX_REPEAT and items[0][1][:2] == (1, _parser.MAXREPEAT)
    )
    items = list(items[0][1][2]) if repeats else items
    return (_tester(tree, items[0]), repeats) if len(items) == 1 and items[0][0].name in _SINGLE else None


def findall(pattern: Const, text: Col) -> Result:
    found = _one_class(pattern.value)
    return strings.tokens(text, lambda character: not found[0](character)) if found and found[1] else None


def sub(pattern: Const, new: Const, text: Col) -> Result:
    found = _one_class(pattern.value)
    return strings.deleted(text, found[0]) if found and not new.value else None


def _spelled(tree: Any, alphabet: str, certain: bool) -> str:
    """RE2's syntax. A group must be `certain` to take part in a match, as Arrow cannot tell empty from absent."""
    parts = []
    for item in tree:
        name, argument = item[0].name, item[1]
        if name in _SINGLE:
            members = "".join(rf"\x{{{ord(member):x}}}" for member in filter(_tester(tree, item), alphabet))
            parts.append(f"[{members}]" if members else r"[^\x{0}-\x{10ffff}]")
        elif name == "AT" and argument.name in _ANCHORS:
            parts.append(_ANCHORS[argument.name])
        elif name == "BRANCH":
            parts.append(f"(?:{'|'.join(_spelled(option, alphabet, False) for option in argument[1])})")
        elif name == "SUBPATTERN" and not any(argument[1:3]) and (certain or not argument[0]):
            parts.append(
                f"(?{f'P<g{argument[0]}>' if argument[0] else ':'}{_spelled(argument[3], alphabet, certain)})"
            )
        elif name in ("MAX_REPEAT", "MIN_REPEAT") and argument[2].getwidth()[0]:
            most = "" if argument[1] == _parser.MAXREPEAT else argument[1]
            parts.append(
                f"(?:{_spelled(argument[2], alphabet, False)}){{{argument[0]},{most}}}"
                + "?" * (name == "MIN_REPEAT")
            )
        else:
            raise Unliftable("the regular expression is outside the subset on which RE2 is known to agree")
    return "".join(parts)


@functools.lru_cache(64)
def _translated(pattern: re.Pattern[str], wide: str) -> str:
    return _spelled(_parsed(pattern), strings.ASCII + wide, True)


def matcher(before: str, after: str) -> Kernel:
    def kernel(pattern: Const, text: Col) -> Result:
        found = strings.Characters(text.array)
        spelled = _translated(pattern.value, found.wide)
        groups = pc.extract_regex(text.array, f"{before}(?P<g0>{spelled}){after}")
        matched = buffers.valid_rows(groups)
        items: list[Value] = [Col(field) for field in groups.drop_null().flatten()]
        match = Seq(items, re.Match, dict(pattern.value.groupindex))
        # Python's $ also matches before a last line end, and RE2's \b knows only ASCII.
        doubtful = [np.flatnonzero(found.raw == 10), found.places[: None if r"\b" in spelled else 0]]
        return merge(
            [(np.flatnonzero(matched), match), (np.flatnonzero(~matched), Const(None))]
        ), found.rows_of(np.concatenate(doubtful))

    return kernel
