"""A fast MapReduce engine for ordinary Python functions."""

from mapfold.aggregates.base import Aggregate
from mapfold.aggregates.ranks import Median, Quantile
from mapfold.aggregates.totals import Count, Max, Mean, Min, Sum
from mapfold.context import count, per_worker
from mapfold.dataset import Dataset
from mapfold.errors import Error, InputError, MergeError, OutputError, TaskError, UsageError
from mapfold.report import Finding, Report
from mapfold.sources import from_iterable, from_splits, read_csv, read_jsonl, read_text

__all__ = [
    "Aggregate",
    "Count",
    "Dataset",
    "Error",
    "Finding",
    "InputError",
    "Max",
    "Mean",
    "Median",
    "MergeError",
    "Min",
    "OutputError",
    "Quantile",
    "Report",
    "Sum",
    "TaskError",
    "UsageError",
    "count",
    "from_iterable",
    "from_splits",
    "per_worker",
    "read_csv",
    "read_jsonl",
    "read_text",
]
