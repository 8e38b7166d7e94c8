"""Turns a plan into tasks, step by step, in the process that the user started."""
