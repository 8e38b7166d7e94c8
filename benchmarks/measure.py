"""Times a command, and follows the memory of its whole process tree."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Measure(NamedTuple):
    seconds: float
    peak: int
    stopped: bool = False


def _tree(root):
    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return []


def _resident(root):
    total = 0
    for process in _tree(root):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def measure(command, patience=None, **variables):
    """The peak is the largest sum of resident sizes, sampled twenty times a second. After `patience`, it is stopped."""
    peak, ended, stopped = 0, threading.Event(), threading.Event()

    def watch(root):
        nonlocal peak
        while not ended.wait(0.05):
            peak = max(peak, _resident(root))
            if patience and time.perf_counter() - began > patience:
                stopped.set()
                for process in _tree(root):
                    with suppress(psutil.Error):
                        process.kill()

    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        environment = os.environ | {"TMPDIR": scratch, "SPARK_LOCAL_DIRS": scratch} | variables
        began = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, env=environment)
        (watcher := threading.Thread(target=watch, args=(process,), daemon=True)).start()
        code = os.waitpid(process.pid, 0)[1]
        seconds = time.perf_counter() - began
        ended.set()
        watcher.join()
        if code and not stopped.is_set():
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return Measure(seconds, peak, stopped.is_set())


def ratio(runs, others):
    """The median ratio of times, between runs that took turns."""
    return statistics.median(run.seconds / other.seconds for run, other in zip(runs, others))


def show(title, measures):
    """A line for each contender's runs, with its time over the first one's."""
    first = next(iter(measures))
    print(f"\n{title}\n  {'':28}{'seconds':>8}{'peak MB':>9}  time over {first}")
    for contender, runs in measures.items():
        seconds, peak = statistics.median(run.seconds for run in runs), max(run.peak for run in runs)
        print(
            f"  {contender:28}{seconds:8.2f}{peak / 2**20:9.0f}{ratio(runs, measures[first]):8.2f}",
            flush=True,
        )


def take_turns(commands, rounds=3):
    """The runs of each named command. Commands alternate, so that a slow spell falls on them all."""
    measures = {name: [] for name in commands}
    for _ in range(rounds):
        for name, words in commands.items():
            measures[name].append(measure(words))
    return measures


def python(source, with_mapfold=True):
    """A command that runs some lines, with mapfold as `mf`, the shared functions as `f` and the jobs as `jobs`."""
    folder = os.path.join(os.path.dirname(os.path.abspath(__file__)), "contenders")
    imports = "functions as f" + ", mapfold as mf, with_mapfold as jobs" * with_mapfold
    return [sys.executable, "-c", f"import sys; sys.path.append({folder!r}); import {imports}\n{source}"]
