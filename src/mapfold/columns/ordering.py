"""Groups and sorts a column of keys with library kernels, in agreement with `keys.encode`."""

import functools
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold import keys
from mapfold.columns import buffers, hashing, packing
from mapfold.columns.buffers import BYTES, FLOAT, NONE, STR, Vector
from mapfold.errors import BadRecord


class Grouping:
    """Which of `size` groups each row belongs to. Give `codes` for rows in any order, or `counts`
    for rows that are already together."""

    def __init__(self, size: int, codes: Vector | None = None, counts: Vector | None = None) -> None:
        self.size = size
        self.together = codes is None
        self.distinct: tuple[pa.Array, pa.Array] | None = None  # a column, and each group's value in it
        if codes is not None:
            self.codes = codes
        if counts is not None:
            self.counts = counts

    @functools.cached_property
    def codes(self) -> Vector:
        return np.repeat(np.arange(self.size), self.counts)

    @functools.cached_property
    def counts(self) -> Vector:
        return np.bincount(self.codes, minlength=self.size)

    @functools.cached_property
    def order(self) -> Vector:
        """The rows by group, each group's in their own order."""
        return stable_order(self.codes, self.size)

    @functools.cached_property
    def firsts(self) -> Vector:
        """The first row of each group."""
        firsts = np.zeros(self.size, np.int64)
        firsts[self.codes[::-1]] = np.arange(len(self.codes) - 1, -1, -1)
        return firsts

    def shown(self, column: pa.Array) -> pa.Array:
        """The first value of each group."""
        if self.distinct is not None and self.distinct[0] is column:
            return self.distinct[1]
        return buffers.take(column, self.firsts)

    def gather(self, column: pa.Array) -> pa.Array:
        """The column with each group's rows together."""
        return column if self.together else buffers.take(column, self.order)

    def each(self, column: pa.Array) -> Iterator[Iterator[Any]]:
        """The values of each group in turn. Each must be read to its end."""
        values = packing.iterate(self.gather(column))
        return (islice(values, count) for count in self.counts.tolist())

    def present(self, column: pa.Array) -> tuple[pa.Array, "Grouping"]:
        """The column without its Nones, and the grouping of what is left."""
        if not column.null_count:
            return column, self
        rest = Grouping(self.size, self.codes[buffers.valid_rows(column)])
        rest.together = self.together
        return column.drop_null(), rest


def whole(column: pa.Array) -> Grouping:
    """All rows in one group."""
    return Grouping(1, counts=np.array([len(column)]))


def stable_order(codes: Vector, size: int) -> Vector:
    """The stable sorting order of integers from 0 up to `size`."""
    if size <= 1 << 16:
        return np.argsort(codes.astype(np.uint16), kind="stable")  # a radix sort
    shift = len(codes).bit_length()
    tagged = (codes.astype(np.int64) << shift) | np.arange(len(codes))
    tagged.sort()
    tagged &= (1 << shift) - 1
    return tagged


def is_native(kind: pa.DataType) -> bool:
    """Whether every value that such a column can hold is a lawful key."""
    if not pa.types.is_struct(kind):
        return True
    return kind.field(0).name[0] == "#" and all(is_native(field.type) for field in kind)


def check_keys(column: pa.Array, loose: bool) -> None:
    """Raise BadRecord for the first value that cannot be a key."""
    if not is_native(column.type):
        _leaves(column, loose)


def _leaves(column: pa.Array, loose: bool = True) -> list[pa.Array]:
    """Flat columns whose row order and equality are those of the keys."""
    if column.type == FLOAT:
        values = buffers.to_numpy(column)
        bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.int64)
        valid = buffers.valid_rows(column) if column.null_count else None
        return [buffers.from_numpy(bits ^ ((bits >> 63) & np.iinfo(np.int64).max), valid)]
    if column.type == NONE:
        return [buffers.from_numpy(np.zeros(len(column), np.int64))]
    if not pa.types.is_struct(column.type):
        return [column]
    if packing.shape_of(column) is tuple:
        return [leaf for field in column.flatten() for leaf in _leaves(field, loose)]
    same = _hash(column.flatten()[0]) if column.type == packing.PICKLED else None
    rows = np.arange(len(column)) if same is None else same.firsts
    encoded: list[bytes] = []
    try:
        encoded.extend(keys.encode(key, loose) for key in packing.iterate(buffers.take(column, rows)))
    except BadRecord as error:
        error.index = int(rows[len(encoded)])
        raise
    leaf = buffers.from_bytes(encoded)
    return [leaf if same is None else buffers.take(leaf, same.codes)]


def _hash(leaf: pa.Array) -> Grouping:
    encoded = pc.dictionary_encode(leaf, null_encoding="encode")
    return Grouping(len(encoded.dictionary), buffers.to_numpy(encoded.indices).astype(np.intp))


def _both(major: Grouping, minor: Grouping) -> pa.Array:
    return buffers.from_numpy(major.codes * minor.size + minor.codes)


def rank(column: pa.Array, ordered: bool = True) -> Grouping:
    """Equal keys together. The groups are in key order, unless that is not wanted."""
    each = (_rank(leaf, ordered) for leaf in _leaves(column))
    return functools.reduce(lambda major, minor: _rank(_both(major, minor), ordered), each)


def _rank(leaf: pa.Array, ordered: bool) -> Grouping:
    if leaf.null_count:
        valid = buffers.valid_rows(leaf)
        rest = _rank(leaf.drop_null(), ordered)
        codes = np.zeros(len(leaf), np.intp)
        codes[valid] = rest.codes + 1
        return Grouping(rest.size + 1, codes)
    if not len(leaf):
        return Grouping(0, np.zeros(0, np.intp))
    if not repeats(leaf):
        return _rank_by_sorting(leaf)
    values, codes, used = hashing.encode(leaf)
    ranks = np.arange(len(values))
    if ordered:
        distinct = _rank_by_sorting(values)
        ranks, values = distinct.codes, distinct.shown(values)
    if used is not None:
        ranks, by_row = np.empty(used[-1] + 1, np.intp), ranks
        ranks[used] = by_row
    ranked = Grouping(len(values), ranks.take(codes))
    ranked.distinct = leaf, values
    return ranked


def repeats(leaf: pa.Array) -> bool:
    """Whether values repeat so much that it pays to sort only the distinct ones."""
    if len(leaf) < 1 << 14:
        return False
    sample = buffers.take(leaf, np.arange(0, len(leaf), len(leaf) >> 12))
    return len(pc.unique(sample)) < 0.9 * len(sample)


def _rank_by_sorting(leaf: pa.Array) -> Grouping:
    if leaf.type in (STR, BYTES):
        order, starts = _sort_strings(leaf)
    else:
        values = buffers.to_numpy(leaf)
        order = np.argsort(values)
        starts = _changes(values[order])
    ranks = np.cumsum(starts) - 1
    codes = np.empty(len(leaf), np.intp)
    codes[order] = ranks
    ranked = Grouping(int(ranks[-1]) + 1, codes)
    if ranked.size == len(leaf):  # with no ties, this order is the stable one
        ranked.order = ranked.firsts = order
        ranked.counts = np.ones(len(leaf), np.int64)
    return ranked


def _changes(ordered: Vector) -> Vector:
    return np.concatenate(([True], ordered[1:] != ordered[:-1]))


def _sort_strings(leaf: pa.Array) -> tuple[Vector, Vector]:
    """The sorting order, and which places in it hold a new value.

    A few bytes and their count make one integer, which NumPy sorts several times faster than Arrow
    compares strings. Values that tie go on to their next bytes, and Arrow settles what is left.
    """
    offsets, words = hashing.words_at(leaf)
    sizes = np.diff(offsets)
    heads = _heads(words[offsets[:-1]], sizes, 7)
    order = np.argsort(heads)
    heads = heads[order]
    starts = _changes(heads)
    places, depth = np.flatnonzero(_tied(heads, starts, 7)), 7
    while len(places) > _FEW_TIES and depth < _DEEPEST:
        rows, groups = order[places], np.cumsum(starts[places]).view(np.uint64)
        width = (60 - int(groups[-1]).bit_length()) // 8
        heads = _heads(words[offsets[rows] + depth], sizes[rows] - depth, width) | groups << (8 * width + 4)
        if (heads[1:] < heads[:-1]).any():
            inner = np.argsort(heads)
            order[places], heads = rows[inner], heads[inner]
        starts[places] = changes = _changes(heads)
        places, depth = places[_tied(heads, changes, width)], depth + width
    if len(places):
        rest = pc.dictionary_encode(buffers.take(leaf, order[places]))
        ranks = np.empty(len(rest.dictionary), np.int64)
        ranks[buffers.to_numpy(pc.array_sort_indices(rest.dictionary))] = np.arange(len(ranks))
        codes = ranks[buffers.to_numpy(rest.indices)]
        inner = stable_order(codes, len(ranks))
        order[places] = order[places[inner]]
        starts[places] = _changes(codes[inner])
    return order, starts


def _heads(words: Vector, sizes: Vector, width: int) -> Vector:
    """Up to `width` bytes of each word, then four bits for their count, which is one more if the value goes on."""
    heads = words.byteswap(inplace=True)
    heads &= _KEEP[np.minimum(sizes, width)]
    heads >>= 60 - 8 * width
    heads |= np.minimum(sizes, width + 1).view(np.uint64)
    return heads


def _tied(heads: Vector, starts: Vector, width: int) -> Vector:
    tied = ~starts & (heads & 15 > width)
    tied[:-1] |= tied[1:]
    return tied


_FEW_TIES, _DEEPEST = 1000, 48
_KEEP = np.array([(1 << 64) - (1 << (64 - 8 * min(size, 7))) for size in range(9)], np.uint64)
