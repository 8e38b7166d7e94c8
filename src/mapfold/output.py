"""Stages a job's output beside its destination, and publishes it whole or not at all."""

import ctypes
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import IO

from mapfold.errors import OutputError, UsageError
from mapfold.formats.records import Naming
from mapfold.formats.writers import ENCODERS
from mapfold.settings import MB, Settings
from mapfold.tasks.writing import CODECS, Fragment, WriteSink, writing

_EXTENSIONS = {".txt": "text", ".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl"}
_PART_SIZE = 16 * MB
_OURS = re.compile(r"_SUCCESS|part-\d+.*|\..*")


def _parse_format(name: str) -> tuple[str | None, str]:
    """The format and the compression that the end of a name stands for."""
    stem, suffix = os.path.splitext(name.lower())
    compression = suffix if suffix in CODECS else ""
    return _EXTENSIONS.get(os.path.splitext(stem)[1] if compression else suffix), compression


class Output:
    """One file, a folder of parts or, for a `destination` that is no path, a stream."""

    def __init__(self, destination: str | IO[bytes], naming: Naming, settings: Settings) -> None:
        self._settings, self._naming = settings, naming
        self._stream = None if isinstance(destination, str) else destination
        self.shown = destination if isinstance(destination, str) else "the output"
        self._path = os.path.realpath(self.shown)
        by_name = _parse_format(self.shown)
        self._is_folder = self._stream is None and by_name[0] is None
        asked = _parse_format("x." + re.sub("^text", "txt", str(settings.format or "text")))
        if asked[0] is None:
            raise UsageError(
                f"format must be one of {', '.join(ENCODERS)}, with {' or '.join(CODECS)} added to compress, "
                f"not {settings.format!r}."
            )
        if by_name[0] and settings.format and asked[0] != by_name[0]:
            raise UsageError(f"format is {settings.format!r}, but {self.shown} names a {by_name[0]} file.")
        self._format, self._compression = (by_name[0], by_name[1]) if by_name[0] else (asked[0], asked[1])

    def check(self, inputs: Iterable[str] = ()) -> None:
        """Refuse a destination that would cost the user any data."""
        path, shown = self._path, self.shown
        if self._stream is not None or not os.path.exists(path):
            return
        if any(os.path.commonpath([path, os.path.realpath(name)]) == path for name in inputs):
            raise OutputError(f"The output {shown} is, or holds, an input of the job. Write somewhere else.")
        with writing(shown):
            names = os.listdir(path) if os.path.isdir(path) else None
        if self._is_folder and names == []:
            return
        if not self._settings.overwrite:
            raise OutputError(f"{shown} already exists. Pass overwrite=True (--overwrite) to replace it.")
        if not self._is_folder and not os.path.isfile(path):
            raise OutputError(f"{shown} is not a file, so it will not be replaced by one.")
        if self._is_folder and not (names and "_SUCCESS" in names and all(map(_OURS.fullmatch, names))):
            raise OutputError(
                f"{shown} is not a job's output folder, or holds other files. It will not be replaced."
            )

    @contextmanager
    def staging(self, work_folder: str) -> Iterator[WriteSink]:
        """The sink for the last tasks. Whatever is not published is removed at the end."""
        parent = os.path.dirname(self._path) if self._stream is None else work_folder
        with writing(self.shown):
            with suppress(FileExistsError):
                os.makedirs(parent)
            folder = tempfile.mkdtemp(prefix=".mapfold-", dir=parent)
        try:
            yield WriteSink(folder, self.shown, self._format, self._compression, self._naming)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, sink: WriteSink, fragments: Sequence[Fragment]) -> None:
        staged = os.path.join(sink.folder, "output")
        with writing(self.shown):
            if self._stream is not None:
                _append(self._stream, fragments, header=True)
                self._stream.flush()
                return
            if self._is_folder:
                self._make_parts(staged, sink, fragments)
            else:
                _join(staged, sink, fragments)
            self.check()
            try:
                _move(staged, self._path, self._settings.overwrite)
            except OSError as error:
                if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                    raise OutputError(f"{self.shown} was made by something else while the job ran.") from None
                raise

    def _make_parts(self, folder: str, sink: WriteSink, fragments: Sequence[Fragment]) -> None:
        os.mkdir(folder)
        suffix = ("" if self._format == "text" else f".{self._format}") + self._compression
        parts = _group(fragments, self._settings.partitions) or [[]]
        for number, part in enumerate(parts):
            digits = max(5, len(str(len(parts) - 1)))
            _join(os.path.join(folder, f"part-{number:0{digits}}{suffix}"), sink, part)
        open(os.path.join(folder, "_SUCCESS"), "x").close()


def _group(fragments: Sequence[Fragment], most: int | None) -> list[list[Fragment]]:
    """Share the fragments among at most `most` parts. By default, only small ones are joined."""
    count = min(len(fragments), most or -(-sum(fragment.size for fragment in fragments) // _PART_SIZE))
    numbered = groupby(enumerate(fragments), lambda item: item[0] * count // len(fragments))
    return [[fragment for _, fragment in items] for _, items in numbered]


def _append(file: IO[bytes], fragments: Sequence[Fragment], header: bool) -> None:
    for index, fragment in enumerate(fragments):
        with open(fragment.path, "rb") as source:
            source.seek(0 if header and not index else fragment.body)
            shutil.copyfileobj(source, file, MB)
        os.remove(fragment.path)


def _join(path: str, sink: WriteSink, fragments: Sequence[Fragment]) -> None:
    if fragments:
        os.rename(fragments[0].path, path)
    with open(path, "ab") as file:
        _append(file, fragments[1:], header=False)
        if not fragments:
            file.write(sink.compress(b""))


def _move(staged: str, path: str, overwrite: bool) -> None:
    """Put a file or folder in place in one step. What it replaces is left in the staging folder."""
    if os.path.isfile(staged):
        if overwrite:
            with suppress(FileNotFoundError):
                shutil.copymode(path, staged)
            os.replace(staged, path)
        elif not _rename(staged, path, _NO_REPLACE):
            os.rename(staged, path)
    elif not (overwrite and os.path.isdir(path)):
        os.rename(staged, path)
    else:
        shutil.copymode(path, staged)
        if not _rename(staged, path, _EXCHANGE):
            os.rename(path, staged + ".old")
            try:
                os.rename(staged, path)
            except BaseException:
                os.rename(staged + ".old", path)
                raise


_HERE, _NO_REPLACE, _EXCHANGE = -100, 1, 2


def _rename(source: str, target: str, flag: int) -> bool:
    """Linux's `renameat2`. False where the system or the file system lacks it."""
    call = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if call is not None and call(_HERE, os.fsencode(source), _HERE, os.fsencode(target), flag) == 0:
        return True
    if call is not None and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code))
    return False
