"""The dict that a CSV row is."""

from collections.abc import Iterable
from typing import Any


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def find_name(wanted: object, names: Iterable[Any]) -> str | None:
    """The name itself, or else the only one that differs from it in case and spaces alone."""
    if not isinstance(wanted, str):
        return None
    plain = _plain(wanted)
    found = [name for name in names if isinstance(name, str) and _plain(name) == plain]
    return wanted if wanted in found else found[0] if len(found) == 1 else None


class _Message(str):
    """KeyError shows the repr of its argument."""

    def __repr__(self) -> str:
        return str(self)


class Row(dict[str, Any]):
    """A dict whose look-ups forgive the case and spaces of a header.

    >>> Row({" Amount": 3})["amount"]
    3
    """

    __slots__ = ()

    def __missing__(self, key: str) -> Any:
        name = find_name(key, self)
        if name is None:
            raise KeyError(_Message(f"no column {key!r}; the columns are {', '.join(map(repr, self))}"))
        return self[name]

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, key) or find_name(key, self) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def copy(self) -> "Row":
        return Row(self)
