"""Run it as a script for the Python API, or with `mapfold run` for the command line."""

import json
import os
import sys

import functions as f

import mapfold as mf


def wordcount(source):
    return mf.read_text(source).flat_map(f.words).reduce_by_key(mf.Sum())


def mean(source):
    return mf.read_csv(source).map(f.basket).reduce_by_key(mf.Mean())


def median(source):
    return mf.read_csv(source).map(f.basket).reduce_by_key(mf.Median())


def sessions(source):
    def reducer(user, times):
        yield user, f.count_sessions(times)

    return mf.read_jsonl(source).map(f.visit).reduce_groups(reducer)


def sort(source):
    return mf.read_text(source).sort(key=f.sort_key)


def join_small(sales, stores):
    return mf.read_csv(sales).map(f.basket).join(mf.read_text(stores).map(f.cells)).map(f.joined_line)


def join_large(left, right):
    return mf.read_text(left).map(f.cells).join(mf.read_text(right).map(f.cells)).map(f.joined_line)


def job(name, *sources):
    return globals()[name](*sources)


if __name__ == "__main__":
    job(*sys.argv[1:-1]).write(sys.argv[-1], **json.loads(os.environ.get("SETTINGS", "{}")))
