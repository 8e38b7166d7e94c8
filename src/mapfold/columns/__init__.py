"""Python values as Arrow columns, and the kernels that group and order them."""
