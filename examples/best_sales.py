"""The two largest sales of each store. A reducer with no combiner leaves a hot key on one machine.

mapfold run examples/best_sales.py examples/data/sales.csv
"""

import heapq

import mapfold as mf


def best_two(store, amounts):
    yield store, heapq.nlargest(2, amounts)


def job(*sales):
    return mf.read_csv(sales).map(lambda sale: (sale["store"], sale["amount"])).reduce_groups(best_two)
