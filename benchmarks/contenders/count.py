"""A Streaming word count, as tutorials write it."""

import sys
from itertools import groupby

if sys.argv[1] == "map":
    for line in sys.stdin:
        for word in line.split():
            print(f"{word}\t1")
else:
    pairs = (line.rstrip("\n").split("\t") for line in sys.stdin)
    for word, group in groupby(pairs, lambda pair: pair[0]):
        print(f"{word}\t{sum(int(count) for _, count in group)}")
