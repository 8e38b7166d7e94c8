"""Aggregates, and the folds that run them a column at a time."""
