"""Jobs for every source, method, aggregate and output. Each takes an engine `e` with mapfold's API, and its inputs."""

import dataclasses
import math
import operator
import re
from collections import Counter

CASES = {}
LOG = re.compile(r'(\S+) \S+ \S+ \[([^\]]+)\] "(\w+) (\S+) [^"]*" (\d{3}) (\d+|-)')


def case(*inputs, name=None, scale=1, ends="write", **options):
    """`ends` is the method that runs the job, and `options` are for it. `scale` shrinks the input."""

    def register(job):
        CASES[name or job.__name__] = job, inputs, scale, ends, options
        return job

    return register


def basket(row):
    return row["store"], int(row["quantity"]) * float(row["amount"])


def words(line):
    for word in line.lower().split():
        yield word, 1


def count_by(e, records, key):
    return records.map(lambda record: (key(record), 1)).reduce_by_key(e.Sum())


# Sources


@case("web_log")
def log_regex(e, path):
    def parse(line):
        if match := LOG.match(line):
            yield match[5], 0 if match[6] == "-" else int(match[6])

    return e.read_text(path).flat_map(parse).reduce_by_key(e.Sum())


@case("paragraphs")
def paragraphs(e, path):
    return count_by(e, e.read_text(path, delimiter="\n\n"), lambda text: len(text.split()))


@case("wide")
def csv_100_columns(e, path):
    return e.read_csv(path).map(lambda row: (int(row["c3"]), float(row["c57"]))).reduce_by_key(e.Mean())


@case("nested")
def nested_jsonl(e, path):
    def items(order):
        for item in order["items"]:
            yield order["customer"]["city"], item["price"] * item["count"]

    return e.read_jsonl(path).flat_map(items).reduce_by_key(e.Sum())


@case("events_gzip")
def one_gzip(e, path):
    return e.read_jsonl(path).map(lambda event: (event["page"], event["ms"])).reduce_by_key(e.Max())


@case("sales_parquet")
def parquet(e, path):
    return e.read_parquet(path).map(basket).reduce_by_key(e.Sum())


@case("pairs")
def key_values(e, path):
    return e.read_key_values(path).map(lambda pair: (pair[0][:2], len(pair[1]))).reduce_by_key(e.Sum())


@case("sequence")
def sequence_file(e, path):
    return count_by(e, e.read_sequence_file(path), lambda pair: pair[0][:2])


@case("folder")
def whole_files(e, path):
    return count_by(e, e.read_files(path), lambda file: len(file[1].split()) // 100)


@case("lines")
def from_iterable(e, path):
    with open(path) as file:
        return count_by(e, e.from_iterable(file.read().splitlines()), lambda line: line[:2])


# Methods


@case("web_log")
def grep(e, path):
    return e.read_text(path).filter(lambda line: '" 500 ' in line)


@case("lines")
def map_splits(e, path):
    return (
        e.read_text(path)
        .map_splits(lambda lines: Counter(line[0] for line in lines).items())
        .reduce_by_key(e.Sum())
    )


@case("sales_parquet")
def map_batches(e, path):
    import pyarrow.compute as pc

    def large(batch):
        return batch.filter(pc.greater(batch["amount"], 190)).select(["store", "quantity", "amount"])

    return e.read_parquet(path).map_batches(large).map(basket).reduce_by_key(e.Sum())


@case("sales")
def own_function(e, path):
    pairs = e.read_csv(path).map(lambda row: (row["store"], (float(row["amount"]), 1)))
    return pairs.reduce_by_key(lambda a, b: (a[0] + b[0], a[1] + b[1]))


@case("words")
def own_combiner(e, path):
    def add(word, counts):
        yield word, math.fsum(counts)

    return e.read_text(path).flat_map(words).reduce_groups(add, combiner=add)


@case("sales")
def own_aggregate(e, path):
    class Span(e.Aggregate):
        def start(self):
            return math.inf, -math.inf

        def add(self, state, value):
            return min(state[0], value), max(state[1], value)

        def merge(self, left, right):
            return min(left[0], right[0]), max(left[1], right[1])

        def finish(self, state):
            return state[1] - state[0]

    return e.read_csv(path).map(basket).reduce_by_key(Span())


@case("events")
def sorted_values(e, path):
    def first_page(user, visits):
        yield user, next(iter(visits))[1]

    visits = e.read_jsonl(path).map(lambda event: (event["user"], (event["time"], event["page"])))
    return visits.reduce_groups(first_page, sort_values=True)


@case("orders", "orders")
def join(e, left, right):
    left, right = (e.read_text(path).map(lambda line: tuple(line.split(","))) for path in (left, right))
    return left.join(right)


@case("web_log")
def sort(e, path):
    return e.read_text(path).sort(key=lambda line: line.split()[6])


@case("sales")
def sort_limit(e, path):
    return (
        e.read_csv(path).map(lambda row: (float(row["amount"]), int(row["id"]))).sort(reverse=True).limit(10)
    )


@case("events")
def distinct(e, path):
    return e.read_jsonl(path).map(operator.itemgetter("user")).distinct()


@case("words", "words", scale=0.5)
def union(e, first, second):
    return count_by(e, e.read_text(first).union(e.read_text(second)), len)


@case("events", ends="collect")
def collect_a_million(e, path):
    return (
        e.read_jsonl(path)
        .filter(lambda event: event["ms"] < 504)
        .map(lambda event: (event["user"], event["time"]))
    )


@case("events", ends="to_arrow")
def to_arrow(e, path):
    return e.read_jsonl(path).map(lambda event: {"user": event["user"], "seconds": event["ms"] / 1000})


@case("sales", ends="reduce", how=operator.add)
def reduce(e, path):
    return e.read_csv(path).map(lambda row: float(row["amount"]))


# Keys and values


@case("sales")
def tuple_keys(e, path):
    pairs = e.read_csv(path).map(lambda row: ((row["store"], row["day"][:7]), float(row["amount"])))
    return pairs.reduce_by_key(e.Sum())


@case("events")
def mixed_keys(e, path):
    return count_by(e, e.read_jsonl(path), lambda event: event["page"] if event["ms"] % 2 else event["ms"])


@case("non_latin")
def non_latin_keys(e, path):
    return e.read_text(path).flat_map(words).reduce_by_key(e.Sum())


@case("lines")
def distinct_keys(e, path):
    return count_by(e, e.read_text(path), lambda line: line[:20])


@case("events")
def dict_values(e, path):
    def slowest(page, events):
        yield page, max((event["ms"], event["user"]) for event in events)

    return e.read_jsonl(path).map(lambda event: (event["page"], event)).reduce_groups(slowest)


@dataclasses.dataclass
class Visit:
    user: str
    ms: int


@case("events")
def object_values(e, path):
    def slowest(page, visits):
        yield page, max(visit.ms for visit in visits)

    return (
        e.read_jsonl(path)
        .map(lambda event: (event["page"], Visit(event["user"], event["ms"])))
        .reduce_groups(slowest)
    )


# Whole programs


@case("pages")
def inverted_index(e, path):
    def hits(page):
        for word, count in Counter(re.findall(r"\w+", page["text"].lower())).items():
            yield word, (page["url"], count)

    def best(word, pages):
        yield word, sorted(pages, key=lambda page: (-page[1], page[0]))[:10]

    return e.read_jsonl(path).flat_map(hits).reduce_groups(best)


@case("matrix")
def matrix_vector(e, path):
    x = [math.sin(j) for j in range(100_000)]
    return (
        e.read_csv(path)
        .map(lambda cell: (int(cell["i"]), float(cell["value"]) * x[int(cell["j"])]))
        .reduce_by_key(e.Sum())
    )


@case("matrix", scale=0.1)
def pagerank(e, path):
    def shares(joined):
        page, (targets, rank) = joined
        yield page, 0.0
        for target in targets:
            yield target, rank / len(targets)

    links = (
        e.read_csv(path).map(lambda cell: (int(cell["i"]), int(cell["j"]))).reduce_by_key(e.Collect()).cache()
    )
    ranks = links.map(lambda pair: (pair[0], 1.0))
    for _ in range(10):
        received = links.join(ranks).flat_map(shares).reduce_by_key(e.Sum())
        ranks = received.map(lambda pair: (pair[0], 0.15 + 0.85 * pair[1]))
    return ranks


# Aggregates and outputs

AGGREGATES = {"Quantile": (0.9,), "ApproxQuantile": (0.9,), "Histogram": (500,), "TopK": (5,)}
AGGREGATES |= dict.fromkeys(
    ["Sum", "Count", "Min", "Max", "Product", "Mean", "Variance", "StdDev", "Median"], ()
)
AGGREGATES |= dict.fromkeys(["CountDistinct", "ApproxCountDistinct", "Collect"], ())
for _name, _arguments in AGGREGATES.items():

    @case("sales", name=_name)
    def _aggregate(e, path, name=_name, arguments=_arguments):
        return e.read_csv(path).map(basket).reduce_by_key(getattr(e, name)(*arguments))


def _rows(e, path):
    return e.read_text(path).map(
        lambda line: {"key": line[:10], "n": int(line[10:20]), "kind": line[20], "rest": line[20:]}
    )


for _format in ("csv", "tsv", "jsonl", "jsonl.gz", "jsonl.zst", "parquet"):
    case("lines", name=f"write_{_format}", format=_format)(_rows)
case("lines", name="write_partitioned", format="parquet", partition_by="kind")(_rows)
