"""The mean mark in each subject, with a combiner that is wrong: it leads to a mean of means.

mapfold run examples/marks.py examples/data/marks.csv
"""

import statistics

import mapfold as mf


def mean(subject, marks):
    yield subject, statistics.fmean(marks)


def job(*marks):
    return (
        mf.read_csv(marks).map(lambda row: (row["subject"], row["mark"])).reduce_groups(mean, combiner=mean)
    )
