"""One process and the standard library."""

import json
import statistics
from collections import Counter, defaultdict

import functions as f


def read(source):
    with open(source, encoding="utf-8") as file:
        yield from file


def save(pairs, output):
    with open(output, "w", encoding="utf-8") as file:
        file.writelines(f.tab_line(pair) + "\n" for pair in pairs)


def reduce_groups(pairs, reduce, output):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    save(((key, reduce(values)) for key, values in groups.items()), output)


def baskets(source):
    return map(f.basket_of_line, filter(f.is_row, read(source)))


def wordcount(source, output):
    save(Counter(word for line in read(source) for word in line.lower().split()).items(), output)


def mean(source, output):
    reduce_groups(baskets(source), statistics.fmean, output)


def median(source, output):
    reduce_groups(baskets(source), statistics.median, output)


def sessions(source, output):
    reduce_groups(map(f.visit, map(json.loads, read(source))), f.count_sessions, output)


def sort(source, output):
    with open(output, "w", encoding="utf-8") as file:
        file.writelines(sorted(read(source), key=f.sort_key))


f.main(globals())
