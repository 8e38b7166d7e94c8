"""Times every case in contenders/cases.py, and ranks them by the faster of PySpark and Dask bag over mapfold."""

import argparse
import math
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import inputs
from measure import measure, ratio
from run import HERE, output_lines

sys.path.append(str(HERE / "contenders"))
from cases import CASES

SIZES = {"1KB": 4e-6, "30MB": 0.1, "300MB": 1, "3GB": 10}
SUFFIXES = {"events_gzip": ".jsonl.gz", "sales_parquet": ".parquet"}
CONTENDERS = ["api", "cli", "one", "Loop", "Dask", "Spark"]  # "one" is the API with one worker
LACKING = {("Dask", "sort"), ("Dask", "sequence_file"), ("Loop", "sequence_file")}


def command(contender, name, paths, output):
    *_, ends, options = CASES[name]
    script = HERE / "contenders/with_any.py"
    if contender != "cli":
        return (
            None
            if (contender, name) in LACKING
            else [sys.executable, script, contender, name, *paths, output]
        )
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    return (
        [sys.executable, "-m", "mapfold", "run", script, name, *paths, "-o", output, *flags]
        if ends == "write"
        else None
    )


def answer(output):
    """The words and numbers of each line, however its lists are spelled."""

    def parsed(word):
        return (
            (1, float(word))
            if re.fullmatch(rb"-?\d+\.?\d*(e[-+]\d+)?|inf(inity)?", word)
            else (0, word.replace(b"none", b"null"))
        )

    return sorted(
        [parsed(word) for word in re.findall(rb"[^\s\"'()\[\]{},:]+", line.lower())]
        for line in output_lines(output)
    )


def agree(left, right):
    return len(left) == len(right) and all(
        len(ours) == len(theirs)
        and all(
            a == b or (a[0] and b[0] and math.isclose(a[1], b[1], rel_tol=1e-6, abs_tol=1e-6))
            for a, b in zip(ours, theirs)
        )
        for ours, theirs in zip(left, right)
    )


def race(name, scale, options):
    _, makers, own_scale, ends, settings = CASES[name]
    paths = [
        inputs.make(
            getattr(inputs, maker),
            SUFFIXES.get(maker, ""),
            max(scale * own_scale, SIZES["1KB"]),
            options.seed + index,
        )
        for index, maker in enumerate(makers)
    ]
    measures, expected = {}, None
    if scale >= 1:  # so that the first contender does not pay for a cold cache
        files = [file for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
        subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)
    for contender in options.contenders * options.rounds:
        with tempfile.TemporaryDirectory(dir=inputs.FOLDER, ignore_cleanup_errors=True) as folder:
            if words := command(contender, name, paths, output := Path(folder, "output")):
                is_peer = contender[0].isupper() and options.patience
                patience = is_peer and measures["api"][-1].seconds * (
                    1.2 if contender == "Loop" else options.patience
                )
                measures.setdefault(contender, []).append(run := measure(words, patience))
                exact = options.check and not (run.stopped or settings or ends != "write" or "Approx" in name)
                if exact and not agree(expected := expected or answer(output), answer(output)):
                    raise SystemExit(f"{contender} and mapfold disagree on {name}")
    return measures


def over_ours(measures, *contenders):
    """The least of their ratios, and whether that run was stopped."""
    found = [
        (ratio(measures[each], measures["api"]), measures[each][0].stopped)
        for each in contenders
        if each in measures
    ]
    return min(found, default=(math.inf, False))


def line(name, measures):
    ratios = [
        over_ours(measures, *group) for group in (["Dask", "Spark"], *([each] for each in CONTENDERS[1:]))
    ]
    cells = ["" if value == math.inf else f"{'>' * stopped}{value:.2f}" for value, stopped in ratios]
    seconds, peak = (
        statistics.median(run.seconds for run in measures["api"]),
        max(run.peak for run in measures["api"]),
    )
    return f"{name:20}{seconds:8.2f}{peak >> 20:8}" + "".join(f"{cell:>8}" for cell in cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES)[:3])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument(
        "--patience", type=float, help="stop a peer at so many times mapfold's time, and the loop at 1.2"
    )
    parser.add_argument("--check", action="store_true", help="compare the answers that are exact text")
    options = parser.parse_args()
    for size in options.sizes:
        head = f"\n{size:20}{'seconds':>8}{'peak MB':>8}{'peers':>8}" + "".join(
            f"{each:>8}" for each in CONTENDERS[1:]
        )
        print(head, file=sys.stderr)
        results = {}
        for name in options.cases:
            results[name] = race(name, SIZES[size], options)
            print(line(name, results[name]), file=sys.stderr, flush=True)
        ranked = sorted(results, key=lambda name: over_ours(results[name], "Dask", "Spark"))
        print(head, *(line(name, results[name]) for name in ranked), sep="\n", flush=True)


if __name__ == "__main__":
    main()
