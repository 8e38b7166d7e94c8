"""The turnover, mean basket and median basket of each store.

mapfold run examples/stores.py examples/data/sales.csv --format csv --key-names store
"""

import mapfold as mf


def job(*sales):
    amounts = mf.read_csv(sales).map(lambda sale: (sale["store"], sale["amount"]))
    return amounts.reduce_by_key({"turnover": mf.Sum(), "mean": mf.Mean(), "median": mf.Median()})
