"""Figures and users' text, as they are shown to people."""

import math
import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its escape codes, and the marks that would reverse what follows, spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def size_text(size: float) -> str:
    power = min(4, int(math.log(max(size, 1), 1024)))
    return f"{size / 1024**power:.{1 if power else 0}f} {('B', 'KB', 'MB', 'GB', 'TB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
