"""Numbers the different values of a flat column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.columns import buffers
from mapfold.columns.buffers import BYTES, STR, Vector

_BITS, _STEP = 18, 1 << 15
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def words_at(leaf: pa.Array) -> tuple[Vector, Vector]:
    """Where each string starts, and the eight bytes from every place as one little-endian integer."""
    offsets, data = buffers.offsets_of(leaf), b"".join((buffers.data_of(leaf), bytes(8)))
    return offsets - offsets[0] if offsets[0] else offsets, np.ndarray(
        len(data) - 7, "<u8", data, strides=(1,)
    )


def encode(leaf: pa.Array) -> tuple[pa.Array, Vector, Vector | None]:
    """The different values and a code for each row. If the codes are not their row numbers, the code of each.

    The column has no nulls.
    """
    if (
        leaf.type in (STR, BYTES)
        and len(leaf) > 4 * _STEP
        and np.mean(np.diff(buffers.offsets_of(leaf)[:4096]) < 8) > 0.6
    ):
        return _encode_short(leaf)
    encoded = pc.dictionary_encode(leaf)
    return encoded.dictionary, buffers.to_numpy(encoded.indices), None


def _encode_short(leaf: pa.Array) -> tuple[pa.Array, Vector, Vector]:
    """Up to seven bytes and their count make one integer, and the first to reach a slot of a table keeps it.

    That takes half the time of Arrow's hashing, which is left the longer strings and those without a slot.
    """
    offsets, words = words_at(leaf)
    table, firsts = np.zeros((2, 1 << _BITS), np.uint64)
    codes, missed = np.empty(len(leaf), np.int64), np.empty(len(leaf), bool)
    for start in range(0, len(leaf), _STEP):
        rows, starts = slice(start, start + _STEP), offsets[start : start + _STEP + 1]
        sizes = np.minimum(np.diff(starts), 8).view(np.uint64)
        keys = words[starts[:-1]] << (64 - (sizes << 3)) | (sizes + 1)
        slots = np.right_shift(keys * _GOLDEN, 64 - _BITS, out=codes[rows].view(np.uint64)).view(np.int64)
        held, long = table.take(slots), sizes == 8
        fresh = np.flatnonzero((held == 0) > long)
        firsts[slots[fresh]] = fresh + start
        winners = firsts[slots[fresh]].view(np.int64) - start
        table[slots[fresh]] = held[fresh] = keys[winners]
        np.logical_or(held != keys, long, out=missed[rows])
    others, used = np.flatnonzero(missed), np.flatnonzero(table)
    rest = pc.dictionary_encode(buffers.take(leaf, others))
    codes[others] = buffers.to_numpy(rest.indices) + len(table)
    values = pa.concat_arrays([buffers.take(leaf, firsts[used].view(np.int64)), rest.dictionary])
    return values, codes, np.concatenate([used, np.arange(len(rest.dictionary)) + len(table)])
