"""Multiply a sparse matrix, given as rows of (i, j, value), by a vector that fits in memory.

mapfold run examples/matrix_vector.py examples/data/matrix.csv examples/data/vector.txt
"""

import mapfold as mf


def job(matrix, vector):
    x = mf.read_text(vector).flat_map(str.split).map(float).collect()
    products = mf.read_csv(matrix).map(lambda cell: (cell["i"], cell["value"] * x[cell["j"]]))
    return products.reduce_by_key(mf.Sum())
