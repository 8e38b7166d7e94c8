"""Runs plain Python functions a column at a time, with exactly the results that CPython gives."""
