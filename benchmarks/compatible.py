"""Times mrjob jobs against mrjob's local runner, and a Streaming word count against Hadoop's."""

import argparse
import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path

import inputs
from measure import measure, show
from run import HERE, output_lines

from mapfold.settings import cores

sys.path.append(str(HERE.parent / "tests"))
import servers

EXAMPLES = Path(importlib.util.find_spec("mrjob").origin).parent / "examples"
MAPFOLD = [sys.executable, "-m", "mapfold"]


def race(title, commands, rounds):
    """Each command's last word is the option for its output."""
    measures, answers = {name: [] for name in commands}, set()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text("import shlex, sys; sys.modules['pipes'] = shlex")
        for name in list(commands) * rounds:
            measures[name].append(
                measure([*commands[name], output := Path(folder, "output")], PYTHONPATH=folder)
            )
            answers.add(sum(map(hash, output_lines(output))))
            shutil.rmtree(output)
    if len(answers) > 1:
        raise SystemExit(f"The answers differ on {title}")
    show(f"{title}: the answers agree", measures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--jobs",
        nargs="+",
        default=["mr_word_freq_count", "mr_most_used_word", "mr_next_word_stats", "awk", "python"],
    )
    parser.add_argument("--scale", type=float, default=0.125, help="1 is about 270 MB")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    text = inputs.make(inputs.words, ".txt", options.scale)
    for job in options.jobs:
        if job.startswith("mr_"):
            words = [EXAMPLES / f"{job}.py", text, "--no-conf", "-r", "local"]
            commands = {
                "mapfold": [*MAPFOLD, "run", *words, "-o"],
                "mrjob": [sys.executable, *words, "--no-bootstrap-mrjob", "-o"],
            }
        else:
            script = (
                f"awk -f {HERE}/contenders/count.awk -v phase="
                if job == "awk"
                else f"{sys.executable} {HERE}/contenders/count.py "
            )
            words = [
                f"-Dfs.local.block.size={min(32 << 20, text.stat().st_size // cores())}",
                "-input",
                text,
                "-mapper",
                f"{script}map",
                "-reducer",
                f"{script}reduce",
            ]
            words += ["-numReduceTasks", cores(), "-cmdenv", "PYTHONUNBUFFERED=", "-output"]
            hadoop = servers.hadoop_streaming(tempfile.mkdtemp(dir=inputs.FOLDER))
            hadoop += [f"-Dmapreduce.local.{phase}.tasks.maximum={cores()}" for phase in ("map", "reduce")]
            commands = {"mapfold": [*MAPFOLD, "streaming", *words], "Hadoop": [*hadoop, *words]}
        race(f"{job}, {text.stat().st_size / 1e6:.0f} MB", commands, options.rounds)


if __name__ == "__main__":
    main()
