"""The users' functions, shared by the contenders that call Python, and how a contender is started."""

import sys

GAP = 1800


def words(line):
    for word in line.lower().split():
        yield word, 1


def basket(row):
    return row["store"], row["quantity"] * row["amount"]


def basket_of_line(line):
    """For engines with no CSV reader. Splitting is the fastest way, as no cell is quoted."""
    cells = line.split(",")
    return cells[2], int(cells[4]) * float(cells[5])


def is_row(line):
    return not line.startswith("id,")


def visit(event):
    return event["user"], event["time"]


def count_sessions(times):
    times = sorted(times)
    return 1 + sum(later - earlier > GAP for earlier, later in zip(times, times[1:]))


def sort_key(line):
    return line[:10]


def cells(line):
    key, label = line.split(",")
    return key, label


def joined_line(pair):
    key, (left, right) = pair
    return f"{key}\t{left}\t{right}"


def tab_line(pair):
    return f"{pair[0]}\t{pair[1]}"


def main(jobs):
    """`contender.py JOB INPUT... OUTPUT`, where the output is a file or a folder of parts."""
    name, *paths = sys.argv[1:]
    jobs[name](*paths)
