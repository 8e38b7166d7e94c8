"""PageRank, from rows of (source, target). The links are cached, as every round reads them.

mapfold run examples/pagerank.py examples/data/links.csv --rounds 10
"""

import mapfold as mf


def shares(joined):
    page, (targets, rank) = joined
    yield page, 0.0  # so that a page with no links to it keeps a rank
    for target in targets:
        yield target, rank / len(targets)


def job(*links, rounds: int = 10, damping: float = 0.85):
    edges = mf.read_csv(links).map(lambda link: (link["source"], link["target"]))
    targets = edges.reduce_by_key(mf.Collect()).cache()
    ranks = targets.map(lambda pair: (pair[0], 1.0))
    for _ in range(rounds):
        received = targets.join(ranks).flat_map(shares).reduce_by_key(mf.Sum())
        ranks = received.map(lambda pair: (pair[0], 1 - damping + damping * pair[1]))
    return ranks.sort(key=lambda pair: pair[1], reverse=True)
