"""For each word, the pages that have it, those with most hits first.

mapfold run examples/inverted_index.py examples/data/pages.jsonl
"""

import re
from collections import Counter

import mapfold as mf

STOP_WORDS = {"le", "la", "les", "un", "une", "et", "de", "the", "a", "and", "of"}


def hits(page):
    words = Counter(re.findall(r"\w+", page["text"].lower()))
    for word, count in words.items():
        if word not in STOP_WORDS:
            yield word, (page["url"], count)


def rank(word, pages):
    totals = Counter()
    for url, count in pages:
        totals[url] += count
    yield word, sorted(totals.items(), key=lambda page: (-page[1], page[0]))


def job(*pages):
    return mf.read_jsonl(pages).flat_map(hits).reduce_groups(rank)
