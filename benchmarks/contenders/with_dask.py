"""Dask bag on its default scheduler, a process pool. It has no sort."""

import json
import os
import statistics

import dask.bag
import functions as f


def read(source):
    return dask.bag.read_text(source, blocksize=max(1 << 20, os.path.getsize(source) // 8 + 1))


def save(pairs, output):
    pairs.map(f.tab_line).to_textfiles(f"{output}/part-*")


def baskets(source):
    return read(source).filter(f.is_row).map(f.basket_of_line)


def first(pair):
    return pair[0]


def gathered(pairs):
    """Each key's values. This `foldby` is faster than `groupby`, which shuffles every pair through disk."""

    def add(values, pair):
        values.append(pair[1])
        return values

    def extend(left, right):
        left.extend(right)
        return left

    return pairs.foldby(first, add, list, extend, list)


def wordcount(source, output):
    save(read(source).map(lambda line: line.lower().split()).flatten().frequencies(), output)


def mean(source, output):
    totals = baskets(source).foldby(
        first,
        lambda a, x: (a[0] + x[1], a[1] + 1),
        (0.0, 0),
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        (0.0, 0),
    )
    save(totals.starmap(lambda store, total: (store, total[0] / total[1])), output)


def median(source, output):
    save(gathered(baskets(source)).starmap(lambda store, values: (store, statistics.median(values))), output)


def sessions(source, output):
    visits = gathered(read(source).map(json.loads).map(f.visit))
    save(visits.starmap(lambda user, times: (user, f.count_sessions(times))), output)


def reduced_groups(pairs, reduce):
    return pairs.groupby(first).starmap(lambda key, group: (key, reduce([value for _, value in group])))


def median_groupby(source, output):
    save(reduced_groups(baskets(source), statistics.median), output)


def sessions_groupby(source, output):
    save(reduced_groups(read(source).map(json.loads).map(f.visit), f.count_sessions), output)


if __name__ == "__main__":
    f.main(globals())
