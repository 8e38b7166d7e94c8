"""Finds input files and reads their bytes."""

import bz2
import codecs
import dataclasses
import glob
import gzip
import lzma
import os
import stat
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from mapfold.errors import InputError

_DECOMPRESS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile(fileobj=file),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}


@dataclasses.dataclass(frozen=True)
class File:
    """An input. `name` is what the user knows it as, and `path` is where its bytes are."""

    name: str
    path: str
    size: int
    encoding: str = "utf-8"

    @property
    def compression(self) -> str:
        suffix = os.path.splitext(self.path)[1].lower()
        return suffix if suffix in _DECOMPRESS else ""

    @property
    def seekable(self) -> bool:
        """Whether an offset in the file is an offset in its UTF-8 text."""
        return not self.compression and self.encoding == "utf-8"

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[Any]:
        """The file's content as UTF-8, from `offset`."""
        try:
            with open(self.path, "rb") as file:
                stream: Any = _DECOMPRESS[self.compression](file) if self.compression else file
                stream = stream if self.encoding == "utf-8" else _Transcoded(stream, self)
                if self.seekable:
                    file.seek(offset)
                else:
                    while offset and (passed := stream.read(offset)):
                        offset -= len(passed)
                yield stream
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
            raise InputError(f"Cannot read {self.name}: {cause}.") from error


def undecodable(name: str, line: int, encoding: str, error: UnicodeError) -> InputError:
    bad = f" ({error.object[error.start : error.end]!r})" if isinstance(error, UnicodeDecodeError) else ""
    return InputError(
        f"{name}, line {line}: the bytes{bad} are not {encoding} text. "
        f"Give the file's encoding, such as encoding='cp1252' or encoding='utf-16'."
    )


class _Transcoded:
    def __init__(self, stream: IO[bytes], file: File) -> None:
        self._stream, self._file, self._line = stream, file, 1
        self._decoder = codecs.getincrementaldecoder(file.encoding)()
        self._held = b""

    def read(self, size: int) -> bytes:
        held = self._held or self._more(size)
        self._held = held[size:]
        return held[:size]

    def _more(self, size: int) -> bytes:
        while True:
            data, state = self._stream.read(size), self._decoder.getstate()
            try:
                text = self._decoder.decode(data, final=not data)
            except UnicodeError as error:
                self._decoder.setstate(state)
                self._decoder.errors = "replace"
                line = self._line + self._decoder.decode(data).partition("\ufffd")[0].count("\n")
                raise undecodable(self._file.name, line, self._file.encoding, error) from None
            self._line += text.count("\n")
            if text or not data:
                return text.encode()


def list_files(paths: Sequence[str], encoding: str = "utf-8") -> list[File]:
    """The files that paths, folders and globs name, in the order in which they are read."""
    try:
        return [File(name, name, size, encoding) for path in paths for name, size in _expand(path)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _expand(path: str) -> Iterator[tuple[str, int]]:
    if os.path.lexists(path) or not glob.has_magic(path):
        yield from _walk(path, ())
        return
    fixed = set(path.split("/"))
    named = any(_hidden(part) and glob.has_magic(part) for part in fixed)
    matches = [
        match
        for match in sorted(glob.glob(path, recursive=True), key=lambda match: match.split("/"))
        if named or not any(_hidden(part) and part not in fixed for part in match.split("/"))
    ]
    if not matches:
        raise InputError(f"No file matches {path}.")
    yield from dict(found for match in matches for found in _walk(match, ())).items()


def _walk(path: str, above: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, int]]:
    status = os.stat(path)
    identity = (status.st_dev, status.st_ino)
    if stat.S_ISREG(status.st_mode):
        yield path, status.st_size
    elif not stat.S_ISDIR(status.st_mode):
        raise InputError(f"Cannot read {path}: it is neither a file nor a folder.")
    elif identity not in above:  # a link back to a parent adds no files
        for name in sorted(os.listdir(path)):
            if not _hidden(name):
                yield from _walk(os.path.join(path, name), (*above, identity))
