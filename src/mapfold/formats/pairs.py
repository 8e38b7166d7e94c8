"""Reads (key, value) pairs: those that `write` saved, and whole files under their paths."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from mapfold.columns import packing
from mapfold.errors import InputError, show
from mapfold.formats.base import RECORD_LIMIT, Chunk, Format, Needs, Piece
from mapfold.formats.jsonl import Jsonl
from mapfold.formats.stretches import too_long
from mapfold.formats.text import Text
from mapfold.settings import MB
from mapfold.storage import File


class WholeFiles(Format):
    def pieces(self, file: File, size: int, most_shares: int) -> list[Piece]:
        return [Piece(file, size=self.weight(file))]

    def read(self, piece: Piece, needs: Needs) -> Iterator[Chunk]:
        file, size = piece.file, piece.file.size
        if file.compression and size > RECORD_LIMIT >> 12:  # measured first, so that no excess is held
            with file.open() as stream:
                size = 0
                while size <= RECORD_LIMIT and (more := stream.read(4 * MB)):
                    size += len(more)
        data = bytearray()
        with file.open() as stream:
            while max(size, len(data)) <= RECORD_LIMIT and (more := stream.read(min(size + 4096, 4 * MB))):
                data += more
        if max(size, len(data)) > RECORD_LIMIT:
            raise too_long(file.name)
        yield Chunk([(file.name, bytes(data))], lambda index: file.name, len(data))


def _as_key(value: Any) -> Any:
    return tuple(map(_as_key, value)) if type(value) is list else value


@dataclasses.dataclass(frozen=True)
class KeyValues(Format):
    """Each file is read by its extension: as JSONL, as Parquet, or else as text."""

    key_names: tuple[str, ...] | None

    @staticmethod
    def _inner(file: File) -> Format:
        if file.suffix == ".parquet":
            from mapfold.formats.parquet import Parquet

            return Parquet()
        if file.suffix == ".csv":
            raise InputError(f"{file.name} is CSV. Use read_csv, and a map that picks the key and the value.")
        return Jsonl() if file.suffix in (".jsonl", ".ndjson", ".json") else Text()

    def weight(self, file: File) -> int:
        return self._inner(file).weight(file)

    def pieces(self, file: File, size: int, most_shares: int) -> list[Piece]:
        return self._inner(file).pieces(file, size, most_shares)

    def read(self, piece: Piece, needs: Needs) -> Iterator[Chunk]:
        inner, names = self._inner(piece.file), self.key_names
        if names is None and piece.file.suffix == ".parquet" and piece.file.size:
            from mapfold.formats.parquet import notes

            names = notes(piece.file).get("key_names")
        for chunk in inner.read(piece, Needs(stretch=needs.stretch, rejects=needs.rejects)):
            records = chunk.records if isinstance(chunk.records, list) else packing.unpack(chunk.column)
            if type(inner) is Text:
                yield chunk._replace(records=[line.partition("\t")[::2] for line in records])
            else:
                yield chunk._replace(records=list(_pairs(records, names or ("key",), chunk)))


def _pairs(rows: list[Any], names: tuple[str, ...], chunk: Chunk) -> Iterator[tuple[Any, Any]]:
    for index, row in enumerate(rows):
        if not isinstance(row, dict) or not all(map(row.__contains__, names)):
            raise InputError(
                f"{chunk.where(index)}: {show(row)} lacks the key's column, {', '.join(map(repr, names))}. "
                "Pass the key_names that it was written with."
            )
        key = _as_key([row.pop(name) for name in names] if len(names) > 1 else row.pop(names[0]))
        yield key, row["value"] if len(row) == 1 and "value" in row else row
