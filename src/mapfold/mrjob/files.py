"""The input of `mapper_raw`: a private, decompressed copy of each file."""

import os
import shutil
from collections.abc import Iterator, Sequence

from mapfold.formats.base import Chunk, Format, Needs, Piece
from mapfold.settings import MB, is_url
from mapfold.storage import File
from mapfold.streaming.attachments import private_folder


class RawFiles(Format):
    def own_splits(self, files: Sequence[File], size: int | None) -> list[Piece]:
        return [Piece(file, size=self.weight(file)) for file in files]

    def read(self, piece: Piece, needs: Needs) -> Iterator[Chunk]:
        file = piece.file
        name = os.path.basename(file.name[: len(file.name) - len(file.compression)])
        with private_folder() as folder:
            with open(path := os.path.join(folder, name), "wb") as copy, file.open() as stream:
                shutil.copyfileobj(stream, copy, MB)
            yield Chunk(
                [(path, file.name if is_url(file.name) else f"file://{file.name}")],
                lambda index: file.name,
                file.size,
            )
