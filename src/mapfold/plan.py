"""What the user said, as a graph of plain data."""

import dataclasses
from collections.abc import Iterator

import pyarrow as pa

from mapfold.formats.base import Format
from mapfold.tasks.pipeline import Op
from mapfold.tasks.shuffles import Shuffle


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    parents: tuple["Node", ...]

    def ancestry(self) -> Iterator["Node"]:
        """This node and all that it depends on, each once and after its parents."""
        seen: set[Node] = set()
        stack = [self]
        while stack:
            waiting = [parent for parent in stack[-1].parents if parent not in seen]
            if waiting:
                stack.append(waiting[0])
            else:
                seen.add(stack[-1])
                yield stack.pop()


@dataclasses.dataclass(frozen=True, eq=False)
class Read(Node):
    paths: tuple[str, ...]
    format: Format
    encoding: str


@dataclasses.dataclass(frozen=True, eq=False)
class Items(Node):
    """Records in hand, as lists of columns. With `fixed`, each list is one split."""

    splits: list[list[pa.Array]]
    fixed: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Apply(Node):
    op: Op


@dataclasses.dataclass(frozen=True, eq=False)
class Keyed(Node):
    shuffle: Shuffle


@dataclasses.dataclass(frozen=True, eq=False)
class Limit(Node):
    n: int
