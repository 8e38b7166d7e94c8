"""`with_any.py ENGINE CASE INPUT... OUTPUT`, or a job for `mapfold run`."""

import sys

from cases import CASES


def job(name, *paths):
    import mapfold

    return CASES[name][0](mapfold, *paths)


if __name__ == "__main__":
    engine, name, *paths, output = sys.argv[1:]
    make, _, _, ends, options = CASES[name]
    if engine in ("Loop", "Dask", "Spark"):
        import peers

        dataset = make(getattr(peers, engine), *paths)
    else:
        dataset, options = job(name, *paths), options | ({"workers": 1} if engine == "one" else {})
    getattr(dataset, ends)(*[output] * (ends == "write"), **options)
