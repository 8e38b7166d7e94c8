"""Writes a task's records as fragments of the output, and joins fragments into files."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import pyarrow as pa

from mapfold import clock
from mapfold.columns import buffers, ordering, packing
from mapfold.columns.blocks import Block, BlockFile
from mapfold.errors import writing
from mapfold.formats import hive, schemas
from mapfold.formats.records import Naming
from mapfold.formats.writers import ENCODERS
from mapfold.remote import systems
from mapfold.settings import MB
from mapfold.tasks.pipeline import Pipeline
from mapfold.tasks.task import Outcome, Sink, Task

CODECS = {".gz": ("gzip", 4), ".zst": ("zstd", 3)}
_ROW_GROUP = 32 * MB


class Fragment(NamedTuple):
    """What one task wrote for one `folder` of the output: blocks of encoded text, or of columns for Parquet."""

    folder: str
    blocks: list[Block]
    header: bytes = b""
    names: list[str] | None = None
    draft: pa.Schema | None = None
    kinds: tuple[str, ...] = ()  # the types of the values that its folder stands for

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)


@dataclasses.dataclass(frozen=True)
class WriteSink(Sink):
    """Fragments go in `folder`; `shown` is the output as the user named it.

    Each batch is compressed by itself, so that fragments can be joined without being decoded.
    """

    folder: str
    shown: str
    format: str
    compression: str
    naming: Naming
    partition_by: tuple[str, ...] = ()
    names: list[str] | None = None

    def compress(self, data: bytes | memoryview) -> bytes | memoryview:
        return pa.Codec(*CODECS[self.compression]).compress(data) if self.compression else data

    def _shared_out(self, pipeline: Pipeline, buffer: int) -> Iterator[tuple[str, tuple[str, ...], pa.Array]]:
        """Each batch's records by folder. Only text keeps the columns that the folder stands for."""
        if not self.partition_by:
            yield from (("", (), column) for column in pipeline.columns())
            return
        for column in packing.gathered(pipeline.columns(), buffer // 2):
            keys, rest = self.naming.split_off(column, self.partition_by)
            by = ordering.rank(keys)
            rows, offsets = (
                by.gather(column if self.format == "text" else rest),
                buffers.offsets_from(by.counts),
            )
            for values, start, stop in zip(packing.unpack(by.shown(keys)), offsets, offsets[1:]):
                kinds = tuple(type(value).__name__ for value in values)
                yield hive.folder_for(self.partition_by, values), kinds, rows[start:stop]

    def consume(self, pipeline: Pipeline, scratch: BlockFile) -> list[Fragment]:
        file = scratch.beside(self.folder, self.shown)
        fragments: dict[tuple[str, tuple[str, ...]], list[Block]] = {}
        encoder = ENCODERS[self.format](self.naming, self.names)
        header = b""
        for folder, kinds, column in self._shared_out(pipeline, scratch.buffer):
            for data in map(encoder.encode, packing.pieces(column, rows=1 << 14)):
                if not fragments and (header := encoder.header()):
                    file.write(header := bytes(self.compress(header)))
                fragments.setdefault((folder, kinds), []).append(file.write(self.compress(data)))
        return [
            Fragment(folder, blocks, header, encoder.names, encoder.draft, kinds)
            for (folder, kinds), blocks in fragments.items()
        ]


def append(file: IO[bytes], blocks: Iterable[Block]) -> None:
    for block in blocks:
        file.write(block.read())


@dataclasses.dataclass(frozen=True)
class PartTask(Task):
    """Joins fragments into one file, and gives its path."""

    sink: WriteSink
    fragments: Sequence[Fragment]
    schema: pa.Schema | None
    folder: str
    reusable = False
    may_be_kernels, about = True, "a part of the output"

    @property
    def size(self) -> int:
        return sum(fragment.size for fragment in self.fragments)

    def work(self, scratch: BlockFile, outcome: Outcome) -> str:
        clock.switch(clock.WRITING)
        path = os.path.join(self.folder, self.name)
        blocks = [block for fragment in self.fragments for block in fragment.blocks]

        def write(file: IO[bytes]) -> None:
            if self.schema is not None:
                _write_parquet(file, blocks, self.schema, min(scratch.buffer, _ROW_GROUP))
            else:
                file.write(self.fragments[0].header if blocks else self.sink.compress(b""))
                append(file, blocks)

        with writing(self.sink.shown):
            systems.make(path, write)
        return path


def parquet_schema(sink: WriteSink, fragments: Sequence[Fragment], kinds: dict[str, str]) -> pa.Schema:
    """With no records there are no columns, but other tools need one."""
    from mapfold.formats.parquet import NOTES

    schema = schemas.unified([fragment.draft for fragment in fragments]) or pa.schema(
        [("value", pa.string())]
    )
    return schema.with_metadata(
        {NOTES: json.dumps({"key_names": sink.naming.key_names, "partition_types": kinds})}
    )


def _write_parquet(file: IO[bytes], blocks: Sequence[Block], schema: pa.Schema, size: int) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        batches, gathered = [], 0
        for block in blocks:
            column = block.load()
            batches.append(schemas.batch_of(dict(zip(packing.names_of(column), column.flatten())), schema))
            if (gathered := gathered + batches[-1].nbytes) >= size or block is blocks[-1]:
                writer.write_table(pa.Table.from_batches(batches))
                batches, gathered = [], 0
