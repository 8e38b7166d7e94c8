"""Stages a job's output beside its destination, and publishes it whole or not at all."""

import errno
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import IO

import pyarrow as pa

from mapfold import rejects, workspace
from mapfold.errors import Lost, OutputError, UsageError, writing
from mapfold.formats.records import Naming
from mapfold.formats.writers import ENCODERS
from mapfold.renaming import move
from mapfold.settings import MB, Settings, is_url
from mapfold.tasks.writing import CODECS, Fragment, WriteSink, append, parquet_schema
from mapfold.workspace import STAGING, WorkFolder

_EXTENSIONS = {".txt": "text", ".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".parquet": "parquet"}
Joiner = Callable[[list[Sequence[Fragment]], pa.Schema | None], list[str]]
_PART_SIZE = 16 * MB
_OURS = re.compile(r"_SUCCESS|_bad_records\.jsonl|part-\d+.*|\..*")


def _parse_format(name: str) -> tuple[str | None, str]:
    """The format and the compression that the end of a name stands for."""
    stem, suffix = os.path.splitext(name.lower())
    compression = suffix if suffix in CODECS else ""
    return _EXTENSIONS.get(os.path.splitext(stem)[1] if compression else suffix), compression


class Output:
    """One file, a folder of parts or, for a `destination` that is no path, a stream."""

    def __init__(
        self,
        destination: str | IO[bytes],
        naming: Naming,
        settings: Settings,
        partition_by: tuple[str, ...] = (),
    ) -> None:
        if isinstance(destination, str) and is_url(destination):
            raise UsageError("The output must be a path on a local or mounted file system, not a URL.")
        self._settings, self._naming, self._partition_by = settings, naming, partition_by
        self._stream = None if isinstance(destination, str) else destination
        self.shown = destination if isinstance(destination, str) else "the output"
        self._path = os.path.realpath(self.shown)
        by_name = _parse_format(self.shown)
        self._is_folder = self._stream is None and (by_name[0] is None or bool(partition_by))
        asked = _parse_format("x." + re.sub("^text", "txt", str(settings.format or "text")))
        if asked[0] is None:
            raise UsageError(
                f"format must be one of {', '.join(ENCODERS)}, with {' or '.join(CODECS)} added to compress, "
                f"not {settings.format!r}."
            )
        if by_name[0] and settings.format and asked[0] != by_name[0]:
            raise UsageError(f"format is {settings.format!r}, but {self.shown} names a {by_name[0]} file.")
        self._format, self._compression = (by_name[0], by_name[1]) if by_name[0] else (asked[0], asked[1])
        if self._format == "parquet" and self._compression:
            raise UsageError(f"Parquet is compressed within. Leave out {self._compression}.")
        if partition_by and not self._is_folder:
            raise UsageError("partition_by needs a folder to write to.")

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
        if self._is_folder and not (names and "_SUCCESS" in names and _only_parts(path)):
            raise OutputError(
                f"{shown} is not a job's output folder, or holds other files. It will not be replaced."
            )

    @contextmanager
    def staging(self, work: WorkFolder) -> Iterator[WriteSink]:
        """The sink for the last tasks. After a failure its folder moves into the work folder, if it can."""
        parent, name = os.path.split(self._path) if self._stream is None else (work.path, "")
        prefix, parked = f"{STAGING}{zlib.crc32(os.fsencode(name)):08x}-", os.path.join(work.path, "parked")
        folder = os.path.join(parent, prefix + os.path.basename(work.path))
        with writing(self.shown):
            with suppress(FileExistsError):
                os.makedirs(parent)
            with suppress(OSError):
                os.rename(parked, folder)
            if (lock := workspace.claim(folder)) is None:  # nothing is loaded from another user's folder
                os.mkdir(folder, 0o700)
                lock = workspace.claim(folder, new=True)
        work.link(folder)
        try:
            yield WriteSink(
                folder, self.shown, self._format, self._compression, self._naming, self._partition_by
            )
        except BaseException:
            with suppress(OSError):
                os.rename(folder, parked)
            raise
        finally:
            if lock is not None:
                os.close(lock)
        workspace.remove(folder, None)
        for left in workspace.abandoned(parent, prefix):  # by killed runs for the same output
            workspace.remove(*left)

    def publish(
        self, sink: WriteSink, fragments: Sequence[Fragment], join: Joiner, bad: Sequence[rejects.Rejected]
    ) -> str | None:
        """`join` runs a `PartTask` for each list of fragments. Gives the path of `bad`, if it is in the output."""
        kinds = _partition_types(sink.partition_by, fragments)
        schema = parquet_schema(sink, fragments, kinds) if self._format == "parquet" else None
        with writing(self.shown):
            staged = os.path.join(tempfile.mkdtemp(dir=sink.folder), "output")
            if self._stream is not None:
                self._send(self._stream, fragments, join([fragments], schema)[0] if schema else None)
                return None
            parts = self._parts(fragments) if self._is_folder else {"": list(fragments)}
            direct = not schema and not sink.partition_by
            files = {name: _extended(part) for name, part in parts.items() if direct and part}
            rest = [name for name in parts if name not in files]
            files.update(zip(rest, join([parts[name] for name in rest], schema)))
            for name, path in files.items():
                os.makedirs(os.path.dirname(target := os.path.join(staged, name).rstrip("/")), exist_ok=True)
                os.rename(path, target)
            if self._is_folder:
                if bad:
                    rejects.save(bad, os.path.join(staged, rejects.FILE_NAME))
                open(os.path.join(staged, "_SUCCESS"), "x").close()
            self.check()
            try:
                move(staged, self._path, self._settings.overwrite)
            except OSError as error:
                if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                    raise OutputError(f"{self.shown} was made by something else while the job ran.") from None
                raise
        return os.path.join(self.shown, rejects.FILE_NAME) if self._is_folder else None

    @staticmethod
    def _send(stream: IO[bytes], fragments: Sequence[Fragment], joined: str | None) -> None:
        if joined:
            with open(joined, "rb") as file:
                shutil.copyfileobj(file, stream, MB)
        elif fragments:
            stream.write(fragments[0].header)
            try:
                append(stream, (block for fragment in fragments for block in fragment.blocks))
            except Lost as lost:  # what was sent cannot be taken back, so the job must not start over
                raise OutputError(f"The output is incomplete. {lost}") from None
        stream.flush()

    def _parts(self, fragments: Sequence[Fragment]) -> dict[str, list[Fragment]]:
        """The fragments of each file, by its path within the output."""
        suffix = ("" if self._format == "text" else f".{self._format}") + self._compression
        by_folder: dict[str, list[Fragment]] = {} if fragments else {"": []}
        for fragment in fragments:
            by_folder.setdefault(fragment.folder, []).append(fragment)
        named: dict[str, list[Fragment]] = {}
        for folder, own in by_folder.items():
            parts = _group(own, self._settings.partitions) or [[]]
            digits = max(5, len(str(len(parts) - 1)))
            named |= {
                os.path.join(folder, f"part-{number:0{digits}}{suffix}"): part
                for number, part in enumerate(parts)
            }
        return named


def _only_parts(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return all(
            _only_parts(entry.path)
            if "=" in entry.name and entry.is_dir()
            else entry.is_file() and _OURS.fullmatch(entry.name)
            for entry in entries
        )


def _partition_types(names: Sequence[str], fragments: Sequence[Fragment]) -> dict[str, str]:
    found = {}
    for name, kinds in zip(names, zip(*(fragment.kinds for fragment in fragments))):
        distinct = sorted(set(kinds) - {"NoneType"})
        if len(distinct) > 1:
            raise OutputError(
                f"Cannot partition by {name!r}: it has values of the types {' and '.join(distinct)}."
            )
        found[name] = distinct[0] if distinct else "str"
    return found


def _group(fragments: Sequence[Fragment], most: int | None) -> list[list[Fragment]]:
    """Share the fragments among at most `most` parts. By default, only small ones are joined."""
    count = min(len(fragments), most or -(-sum(fragment.size for fragment in fragments) // _PART_SIZE))
    numbered = groupby(enumerate(fragments), lambda item: item[0] * count // len(fragments))
    return [[fragment for _, fragment in items] for _, items in numbered]


def _extended(fragments: Sequence[Fragment]) -> str:
    """The first fragment's own file, with the records of the others added."""
    path = fragments[0].blocks[0].path
    with open(path, "ab") as file:
        for fragment in fragments[1:]:
            append(file, fragment.blocks)
            os.remove(fragment.blocks[0].path)
    return path
