"""mapfold's API over a plain loop, Dask bag and PySpark, each doing what its own users would."""

import csv
import functools
import glob
import gzip
import heapq
import itertools
import json
import math
import operator
import os
import statistics
import uuid
from collections import Counter, defaultdict
from pathlib import Path

first = operator.itemgetter(0)


class Aggregate:
    def __init__(self, **methods):
        vars(self).update(methods)

    def finish(self, state):
        return state


def _grown(method):
    def grow(state, value):
        method(state, value)
        return state

    return grow


def _of_values(finish):
    return Aggregate(start=list, add=_grown(list.append), merge=operator.iadd, finish=finish)


def _moments(finish):
    return Aggregate(
        start=lambda: (0, 0.0, 0.0),
        add=lambda s, x: (s[0] + 1, s[1] + x, s[2] + x * x),
        merge=lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]),
        finish=lambda s: finish(max(0, s[2] - s[1] ** 2 / s[0]) / (s[0] - 1)) if s[0] > 1 else None,
    )


def _quantile(q, values):
    low, part = divmod(q * (len(values) - 1), 1)
    values = sorted(values)[int(low) : int(low) + 2]
    return values[0] + part * (values[-1] - values[0])


def _read_group(path, group, batches):
    import pyarrow.parquet as pq

    table = pq.ParquetFile(path).read_row_group(group, None if batches else ["store", "quantity", "amount"])
    return table.to_batches() if batches else table.to_pylist()


def _save(output, format, partition_by, records):
    path = f"{output}/part-{uuid.uuid4()}"
    if format == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        if (table := pa.Table.from_pylist(list(records))) and partition_by:
            pq.write_to_dataset(table, output, [partition_by])
        elif table:
            pq.write_table(table, path)
    elif format.endswith(".zst"):
        import pyarrow as pa

        with pa.CompressedOutputStream(path, "zstd") as file:
            file.write("".join([json.dumps(record) + "\n" for record in records]).encode())
    else:
        with gzip.open(path, "wt", 4) if format.endswith(".gz") else open(path, "w") as file:
            if format in ("csv", "tsv"):
                csv.writer(file, delimiter="," if format == "csv" else "\t").writerows(
                    map(dict.values, records)
                )
            elif format == "text":
                file.writelines(f"{r[0]}\t{r[1]}\n" if type(r) is tuple else f"{r}\n" for r in records)
            else:
                file.writelines(json.dumps(record) + "\n" for record in records)
    return []


class Peer:
    """A dataset, whose class is the engine."""

    Aggregate = Aggregate
    Sum, Min, Max, Product = (staticmethod(lambda op=op: op) for op in (operator.add, min, max, operator.mul))
    Count = staticmethod(lambda: Aggregate(start=int, add=lambda n, _: n + 1, merge=operator.add))
    Variance, StdDev = (staticmethod(lambda finish=finish: _moments(finish)) for finish in (float, math.sqrt))
    Median, Collect = (
        staticmethod(lambda finish=finish: _of_values(finish)) for finish in (statistics.median, list)
    )
    Quantile = ApproxQuantile = staticmethod(lambda q: _of_values(functools.partial(_quantile, q)))
    TopK = staticmethod(lambda k: _of_values(functools.partial(heapq.nlargest, k)))
    Histogram = staticmethod(
        lambda width: _of_values(lambda xs: dict(sorted(Counter(x // width * width for x in xs).items())))
    )
    CountDistinct = ApproxCountDistinct = staticmethod(
        lambda: Aggregate(start=set, add=_grown(set.add), merge=operator.ior, finish=len)
    )

    @staticmethod
    def Mean():
        return Aggregate(
            start=lambda: (0.0, 0),
            add=lambda s, x: (s[0] + x, s[1] + 1),
            merge=lambda a, b: (a[0] + b[0], a[1] + b[1]),
            finish=lambda s: s[0] / s[1],
        )

    def __init__(self, own):
        self.own = own

    @classmethod
    def read_jsonl(cls, path):
        return cls.read_text(path).map(json.loads)

    @classmethod
    def read_csv(cls, path):
        """Splitting is the fastest way, as no cell is quoted."""
        with open(path) as file:
            names = (header := file.readline().rstrip()).split(",")
        return cls.read_text(path).map_splits(
            lambda lines: (dict(zip(names, line.split(","))) for line in lines if line != header)
        )

    @classmethod
    def read_key_values(cls, path):
        return cls.read_text(path).map(lambda line: line.partition("\t")[::2])

    @classmethod
    def read_files(cls, path):
        return cls.from_iterable(glob.glob(f"{path}/*")).map(lambda name: (name, Path(name).read_bytes()))

    @classmethod
    def read_parquet(cls, path):
        import pyarrow.parquet as pq

        groups = cls.from_iterable(range(pq.ParquetFile(path).num_row_groups))
        rows = groups.flat_map(lambda group: _read_group(path, group, False))
        rows.map_batches = lambda fn: groups.flat_map(lambda group: _read_group(path, group, True)).flat_map(
            lambda batch: fn(batch).to_pylist()
        )
        return rows

    def reduce_groups(self, reducer, combiner=None, sort_values=None):
        def combine(pairs):
            return (pair for key, values in _grouped(pairs) for pair in combiner(key, values))

        groups = (self.map_splits(combine) if combiner else self).groups()
        return groups.flat_map(lambda group: reducer(group[0], sorted(group[1]) if sort_values else group[1]))

    def groups(self):
        return self.reduce_by_key(_of_values(lambda values: values))

    def sort(self, key=None, reverse=False):
        return _Sorted(self, key, reverse)

    def to_arrow(self):
        import pyarrow as pa

        return pa.Table.from_pylist(self.collect())

    def write(self, output, format="text", partition_by=None):
        os.makedirs(output)
        self.map_splits(functools.partial(_save, output, format, partition_by)).collect()


class _Sorted:
    def __init__(self, records, key, reverse):
        self.limit = lambda n: Loop(records.top(n))
        self.write = lambda output: records.sorted(key).write(output)


def _grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups.items()


class Loop(Peer):
    @classmethod
    def read_text(cls, path, delimiter=None):
        if delimiter:
            return cls(Path(path).read_text().removesuffix(delimiter).split(delimiter))
        return cls(map(str.rstrip, (gzip.open if path.endswith(".gz") else open)(path, "rt")))

    @classmethod
    def from_iterable(cls, items):
        return cls(items)

    def map(self, fn):
        return Loop(map(fn, self.own))

    def filter(self, fn):
        return Loop(filter(fn, self.own))

    def flat_map(self, fn):
        return Loop(itertools.chain.from_iterable(map(fn, self.own)))

    def map_splits(self, fn):
        return Loop(fn(self.own))

    def groups(self):
        return Loop(_grouped(self.own))

    def reduce_by_key(self, how):
        states = {}
        if callable(how):
            for key, value in self.own:
                states[key] = how(states[key], value) if key in states else value
            return Loop(states.items())
        add, states = how.add, defaultdict(how.start)
        for key, value in self.own:
            states[key] = add(states[key], value)
        return Loop((key, how.finish(state)) for key, state in states.items())

    def join(self, other):
        right = dict(_grouped(other.own))
        return Loop((key, (left, match)) for key, left in self.own for match in right.get(key, ()))

    def sorted(self, key):
        return Loop(sorted(self.own, key=key))

    def top(self, n):
        return heapq.nlargest(n, self.own)

    def distinct(self):
        return Loop(set(self.own))

    def union(self, other):
        return Loop(itertools.chain(self.own, other.own))

    def cache(self):
        return Loop(list(self.own))

    def collect(self):
        return list(self.own)

    def reduce(self, how):
        return functools.reduce(how, self.own)


class Dask(Peer):
    """It has no sort and no reader of SequenceFiles. Its join takes the right side into memory."""

    @classmethod
    def read_text(cls, path, delimiter=None):
        import dask.bag

        size = None if path.endswith(".gz") else max(1 << 20, os.path.getsize(path) // 8 + 1)
        return cls(dask.bag.read_text(path, blocksize=size, linedelimiter=delimiter).map(str.rstrip))

    @classmethod
    def from_iterable(cls, items):
        import dask.bag

        return cls(dask.bag.from_sequence(items, npartitions=8))

    def map(self, fn):
        return Dask(self.own.map(fn))

    def filter(self, fn):
        return Dask(self.own.filter(fn))

    def flat_map(self, fn):
        return Dask(self.own.map(lambda record: list(fn(record))).flatten())

    def map_splits(self, fn):
        return Dask(self.own.map_partitions(fn))

    def reduce_by_key(self, how):
        if callable(how):
            merged = self.own.foldby(first, lambda a, b: (a[0], how(a[1], b[1])))
            return Dask(merged.pluck(1))
        add, finish = how.add, how.finish
        states = self.own.foldby(
            first, lambda state, pair: add(state, pair[1]), how.start, how.merge, how.start
        )
        return Dask(states.starmap(lambda key, state: (key, finish(state))))

    def join(self, other):
        joined = self.own.join(other.own.repartition(npartitions=1), first)
        return Dask(joined.starmap(lambda right, left: (left[0], (left[1], right[1]))))

    def top(self, n):
        return self.own.topk(n).compute()

    def distinct(self):
        return Dask(self.own.distinct())

    def union(self, other):
        import dask.bag

        return Dask(dask.bag.concat([self.own, other.own]))

    def cache(self):
        return Dask(self.own.persist())

    def collect(self):
        return self.own.compute()

    def reduce(self, how):
        return self.own.fold(how).compute()


@functools.cache
def _context():
    from with_pyspark import context

    for name in ("peers.py", "cases.py"):
        context.addPyFile(str(Path(__file__).with_name(name)))
    return context


class Spark(Peer):
    @classmethod
    def read_text(cls, path, delimiter=None):
        if not delimiter:
            return cls(_context().textFile(path))
        io, conf = "org.apache.hadoop.io", {"textinputformat.record.delimiter": delimiter}
        format = "org.apache.hadoop.mapreduce.lib.input.TextInputFormat"
        return cls(
            _context().newAPIHadoopFile(path, format, f"{io}.LongWritable", f"{io}.Text", conf=conf).values()
        )

    @classmethod
    def read_sequence_file(cls, path):
        return cls(_context().sequenceFile(path))

    @classmethod
    def from_iterable(cls, items):
        return cls(_context().parallelize(items, 8))

    def map(self, fn):
        return Spark(self.own.map(fn))

    def filter(self, fn):
        return Spark(self.own.filter(fn))

    def flat_map(self, fn):
        return Spark(self.own.flatMap(fn))

    def map_splits(self, fn):
        return Spark(self.own.mapPartitions(fn))

    def groups(self):
        return Spark(self.own.groupByKey())

    def reduce_by_key(self, how):
        if callable(how):
            return Spark(self.own.reduceByKey(how, 4))
        return Spark(self.own.aggregateByKey(how.start(), how.add, how.merge, 4).mapValues(how.finish))

    def join(self, other):
        return Spark(self.own.join(other.own, 4))

    def sorted(self, key):
        return Spark(self.own.sortBy(key))

    def top(self, n):
        return self.own.top(n)

    def distinct(self):
        return Spark(self.own.distinct())

    def union(self, other):
        return Spark(self.own.union(other.own))

    def cache(self):
        return Spark(self.own.cache())

    def collect(self):
        return self.own.collect()

    def reduce(self, how):
        return self.own.reduce(how)
