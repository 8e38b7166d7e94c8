"""Writes a task's records as a fragment of the output."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from mapfold.columns import packing
from mapfold.columns.blocks import BlockFile
from mapfold.errors import OutputError
from mapfold.formats.records import Naming
from mapfold.formats.writers import ENCODERS, Encoder
from mapfold.tasks.pipeline import Pipeline
from mapfold.tasks.task import Sink

CODECS = {".gz": ("gzip", 4), ".zst": ("zstd", 3)}


class Fragment(NamedTuple):
    """A valid file in the output's format. Its records start at the byte `body`."""

    path: str
    body: int
    size: int
    names: list[str] | None


@contextmanager
def writing(shown: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {shown}: {error.strerror or error}.") from error


@dataclasses.dataclass(frozen=True)
class WriteSink(Sink):
    """Fragments go in `folder`; `shown` is the output as the user named it.

    Each batch is compressed by itself, so that fragments can be joined without being read.
    """

    folder: str
    shown: str
    format: str
    compression: str
    naming: Naming
    names: list[str] | None = None

    def compress(self, data: bytes | memoryview) -> bytes | memoryview:
        return pa.Codec(*CODECS[self.compression]).compress(data) if self.compression else data

    def _encoded(self, pipeline: Pipeline, encoder: Encoder) -> Iterator[bytes | memoryview]:
        for column in pipeline.columns():
            yield from map(encoder.encode, packing.pieces(column, rows=1 << 14))

    def consume(self, pipeline: Pipeline, scratch: BlockFile) -> Fragment | None:
        path = os.path.join(self.folder, os.path.basename(scratch.path))
        encoder, body = ENCODERS[self.format](self.naming), None
        encoder.names = self.names
        with writing(self.shown), open(path, "wb") as file:
            for data in self._encoded(pipeline, encoder):
                if body is None:
                    body = file.write(self.compress(header)) if (header := encoder.header()) else 0
                file.write(self.compress(data))
            return None if body is None else Fragment(path, body, file.tell(), encoder.names)
