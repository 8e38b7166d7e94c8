"""The commonest words. With a limit after it, the sort shuffles only each task's first few.

mapfold run examples/top_ten.py examples/data/phrases.txt
"""

import mapfold as mf


def job(*books, n: int = 10):
    words = mf.read_text(books).flat_map(lambda line: [(word, 1) for word in line.lower().split()])
    return words.reduce_by_key(mf.Sum()).sort(key=lambda pair: pair[1], reverse=True).limit(n)
