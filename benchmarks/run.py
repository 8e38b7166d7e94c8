"""Runs the five jobs in every contender, checks that the answers agree, and prints the figures."""

import argparse
import hashlib
import math
import sys
import tempfile
from pathlib import Path

import inputs
from measure import measure, show

HERE = Path(__file__).parent
JOBS = {
    "wordcount": [(inputs.words, ".txt")],
    "mean": [(inputs.sales, ".csv")],
    "median": [(inputs.skewed_sales, ".csv")],
    "sessions": [(inputs.events, ".jsonl")],
    "sort": [(inputs.lines, ".txt")],
    "join_small": [(inputs.sales, ".csv"), (inputs.stores, ".txt")],
    "join_large": [(inputs.orders, ".txt"), (inputs.orders, ".txt")],
}
FIVE = list(JOBS)[:5]
CONTENDERS = [
    "mapfold",
    "mapfold-cli",
    "mapfold-nolift",
    "pyspark",
    "dask",
    "dask-groupby",
    "loop",
    "polars",
    "duckdb",
]


def sources_of(job, scale=1, seed=1):
    return [inputs.make(*source, scale, seed + index) for index, source in enumerate(JOBS[job])]


def command(contender, job, sources, output):
    """None if the contender cannot run the job."""
    engine, _, variant = contender.partition("-")
    script = HERE / "contenders" / f"with_{engine}.py"
    if variant in ("cli", "nolift"):
        flags = ["--no-lift"] * (variant == "nolift")
        return [sys.executable, "-m", "mapfold", "run", script, job, *sources, "-o", output, *flags]
    name = f"{job}_{variant}" if variant else job
    return [sys.executable, script, name, *sources, output] if f"def {name}(" in script.read_text() else None


def output_lines(output):
    for path in sorted(output.glob("part-*")) if output.is_dir() else [output]:
        with open(path, "rb") as file:
            yield from file


def answer(job, output):
    """Each key's number or, for a sort or join, digests of the lines and of a sort's keys in order."""
    if job in FIVE and job != "sort":
        return {key: float(value) for key, value in (line.rsplit(b"\t", 1) for line in output_lines(output))}
    keys, content = hashlib.md5(), 0
    for line in output_lines(output):
        keys.update(line[:10] if job == "sort" else b"")
        content += hash(line)
    return {(keys.digest(), content): 0}


def agree(left, right):
    return left.keys() == right.keys() and all(
        math.isclose(left[key], right[key], rel_tol=1e-9) for key in left
    )


def race(job, sources, contenders, rounds):
    """Contenders take turns, so that a slow spell of the machine falls on them all."""
    measures, expected = {}, None
    for turn in range(rounds):
        for contender in contenders:
            with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as folder:
                output = Path(folder, "output")
                if words := command(contender, job, sources, output):
                    measures.setdefault(contender, []).append(measure(words))
                    if not turn:
                        found = answer(job, output)
                        if not agree(expected := expected or found, found):
                            raise SystemExit(f"{contender} and {contenders[0]} disagree on {job}")
    return measures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=FIVE)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--scale", type=float, default=1, help="1 is about 300 MB for each job")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for job in options.jobs:
        sources = sources_of(job, options.scale, options.seed)
        measures = race(job, sources, options.contenders, options.rounds)
        show(
            f"{job}, {sum(path.stat().st_size for path in sources) / 1e6:.0f} MB: the answers agree", measures
        )


if __name__ == "__main__":
    main()
