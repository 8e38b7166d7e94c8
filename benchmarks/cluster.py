"""The five jobs on one Spark session (standalone, two workers of one core) over the sandbox's HDFS."""

import argparse
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

import inputs
from measure import Measure, show
from run import FIVE, HERE, agree, answer, sources_of

sys.path += [str(HERE / "contenders"), str(HERE.parent / "tests")]
import servers
import with_mapfold
from pyspark import SparkConf, SparkContext


def race(job, context, theirs, rounds, folder):
    [source], url = sources_of(job), f"hdfs:///{job}"
    servers.command("fs", "put", source, url)
    settings = {"on": context, "work_dir": "hdfs:///work"}
    contenders = {
        "mapfold": lambda output: with_mapfold.job(job, url).write(output, **settings),
        "mapfold-nolift": lambda output: with_mapfold.job(job, url).write(output, lift=False, **settings),
        "pyspark": lambda output: theirs[job](url, output),
    }
    measures, answers = {name: [] for name in contenders}, []
    for turn in range(rounds):
        for name, run in contenders.items():
            began = time.perf_counter()
            run("hdfs:///output")
            measures[name].append(Measure(time.perf_counter() - began, 0))
            if not turn:
                servers.command("fs", "get", "hdfs:///output", copy := folder / f"{job}-{name}")
                answers.append(answer(job, copy))
            servers.command("fs", "rm", "-r", "hdfs:///output")
    if not all(agree(answers[0], other) for other in answers):
        raise SystemExit(f"The contenders disagree on {job}")
    show(f"{job}: the answers agree", measures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=FIVE, default=FIVE)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    inputs.FOLDER.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=inputs.FOLDER) as name,
        servers.hadoop(Path(name, "sandbox")),
        servers.spark_standalone(Path(name)) as master,
    ):
        for node in ("nodemanager-1", "nodemanager-2", "nodemanager-3", "resourcemanager"):
            servers.command("sandbox", "stop", node)
        quiet = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.showConsoleProgress": "false",
            "spark.executor.memory": "2g",
        }
        with SparkContext(master, "benchmark", conf=SparkConf().setAll(quiet.items())) as context:
            theirs = runpy.run_path(str(HERE / "contenders/with_pyspark.py"))
            context.parallelize(range(8), 8).map(lambda _: __import__("mapfold").__name__).count()  # start-up
            for job in options.jobs:
                race(job, context, theirs, options.rounds, Path(name))


if __name__ == "__main__":
    main()
