"""What the readers share: pieces of files, and chunks of records that know where they came from."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa

from mapfold.columns import packing
from mapfold.errors import BadRecord, InputError, TaskError, describe
from mapfold.settings import KB, MB
from mapfold.storage import File, undecodable

RECORD_LIMIT = 256 * MB
BOM = b"\xef\xbb\xbf"


class Chunk(NamedTuple):
    """Some records, as a column, a list that nothing else holds, or an iterator over user code.

    `where(i)` says where record `i` came from. It is called only for an error, and may be slow.
    """

    records: pa.Array | list[Any] | Iterator[Any]
    where: Callable[[int], str]
    size: int = 0  # the bytes of input that they took

    @property
    def column(self) -> pa.Array:
        return packing.pack(self.records) if isinstance(self.records, list) else self.records

    def blame(self, error: BadRecord) -> TaskError:
        return TaskError(describe(error, f"at {self.where(error.index or 0)}"))


class Piece(NamedTuple):
    """Whole records of a file. A `stop` of None is its end."""

    file: File
    start: int = 0
    stop: int | None = None


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a task wants of its reader: only these `fields` of each record, and so many bytes at a time."""

    fields: frozenset[str] | None = None
    stretch: int | None = None


class Format(abc.ABC):
    """How to cut files into pieces, and read the records of a piece."""

    def prepared(self, files: Sequence[File]) -> Self:
        """This format, with whatever must be settled once for the whole input."""
        return self

    @abc.abstractmethod
    def pieces(self, file: File, size: int) -> list[Piece]:
        """Cut a seekable file into pieces of about `size` bytes."""

    @abc.abstractmethod
    def read(self, piece: Piece, needs: Needs) -> Iterator[Chunk]: ...


class Stretch(NamedTuple):
    """The bytes of some whole records, and their offset in the file's text."""

    file: File
    offset: int
    data: bytes

    def line(self, index: int = 0) -> int:
        """The line number of a byte of `data`, found by reading the file up to it."""
        count, left, last = 1, self.offset, b""
        with self.file.open() as stream:
            while left > 0 and (data := stream.read(min(left, 4 * MB))):
                count += count_line_ends(last + data) - count_line_ends(last)
                left, last = left - len(data), data[-1:]
        return count + count_line_ends(self.data[:index])

    def place(self, lines: int = 0, index: int = 0) -> str:
        return f"{self.file.name}, line {self.line(index) + lines}"

    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise undecodable(self.file.name, self.line(error.start), "UTF-8", error) from None


def count_line_ends(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def last_line_end(data: bytes, stop: int | None = None) -> int:
    """The offset after the last line end before `stop`, or 0. A final CR may be half of one."""
    stop = len(data) if stop is None else stop
    after_feed = data.rfind(b"\n", 0, stop) + 1
    return max(after_feed, data.rfind(b"\r", after_feed, min(stop, len(data) - 1)) + 1)


def too_long(stretch: Stretch, cause: str = "") -> InputError:
    limit = RECORD_LIMIT // MB
    return InputError(f"{stretch.place()}: a record is longer than the limit of {limit} MB.{cause}")


def stretches(piece: Piece, last_end: Callable[[bytes], int], size: int | None) -> Iterator[Stretch]:
    """A piece, about `size` bytes at a time. `last_end` finds where the last whole record ends."""
    file, offset, held = piece.file, piece.start, b""
    with file.open(offset) as stream:
        while True:
            wanted = min(max(size or 256 * KB, len(held)), RECORD_LIMIT + 8 - len(held))
            if piece.stop is not None:
                wanted = min(wanted, piece.stop - offset - len(held))
            more = stream.read(wanted) if wanted > 0 else b""
            held += more
            if not offset and held.startswith(BOM):
                offset, held = len(BOM), held[len(BOM) :]
            end = last_end(held) if more else len(held)
            if len(held) > RECORD_LIMIT + 2 and not (end and more):
                raise too_long(Stretch(file, offset, b""))
            if end:
                yield Stretch(file, offset, held[:end])
                offset, held = offset + end, held[end:]
            if not more:
                if piece.stop is not None and offset < piece.stop:
                    raise InputError(f"{file.name} became shorter while it was being read.")
                return


def cut(file: File, size: int, next_start: Callable[[int, int], int], first: int = 0) -> list[Piece]:
    """Pieces of about `size`. `next_start(known, offset)` gives a record's start at or after `offset`,
    or the file's size, where `known` is an earlier record's start."""
    pieces, start = [], 0
    while True:
        known = max(start, first)
        stop = next_start(known, known + size) if known + size * 1.1 < file.size else file.size
        pieces.append(Piece(file, start, stop))
        if stop >= file.size:
            return pieces
        start = stop
