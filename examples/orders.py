"""Join orders with customers, for the turnover of each city.

mapfold run examples/orders.py examples/data/orders.csv examples/data/customers.csv
"""

import mapfold as mf


def by_city(joined):
    _, (amount, city) = joined
    return city or "unknown", amount


def job(orders, customers):
    amounts = mf.read_csv(orders).map(lambda order: (order["customer"], order["amount"]))
    cities = mf.read_csv(customers).map(lambda customer: (customer["id"], customer["city"]))
    return (
        amounts.join(cities, how="left")
        .map(by_city)
        .reduce_by_key({"orders": mf.Count(), "turnover": mf.Sum()})
    )
