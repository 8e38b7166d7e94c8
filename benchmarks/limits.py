"""The two ends of the range: a three-line job, and jobs with several times the allowed memory."""

import json
import sys
import tempfile
from pathlib import Path

import inputs
from measure import measure, python, show, take_turns
from run import command, output_lines

EXAMPLES = Path(__file__).parent.parent / "examples"


def start_up():
    text = EXAMPLES / "data/phrases.txt"
    script = (
        "import mapfold as mf; words = lambda line: [(word, 1) for word in line.split()]; "
        f"mf.read_text({str(text)!r}).flat_map(words).reduce_by_key(mf.Sum()).collect()"
    )
    commands = {
        "import pyarrow.compute": ["-c", "import pyarrow.compute"],
        "Python API": ["-c", script],
        "mapfold run": ["-m", "mapfold", "run", EXAMPLES / "wordcount.py", text],
    }
    show(
        "A three-line word count",
        take_turns({name: [sys.executable, *words] for name, words in commands.items()}, 15),
    )


def check_sorted(source, output):
    """Each line has a serial number after its key, so a stable sort is in order on the first 20 bytes."""
    last, content = b"", sum(map(hash, output_lines(source)))
    for line in output_lines(output):
        if line[:20] <= last:
            raise SystemExit(f"{line!r} is out of order")
        last, content = line[:20], content - hash(line)
    if content:
        raise SystemExit("The output does not have the input's lines")


def large_sort():
    measures = {}
    for turn in range(3):
        for name, scale in (("300 MB", 1), ("3 GB", 10)):
            source = inputs.make(inputs.lines, ".txt", scale)
            with tempfile.TemporaryDirectory(dir=source.parent) as folder:
                words = command("mapfold", "sort", [source], output := Path(folder, "output"))
                measures.setdefault(name, []).append(measure(words, SETTINGS=json.dumps({"memory": "512MB"})))
                if not turn:
                    check_sorted(source, output)
    show('A sort with memory="512MB": the outputs are right', measures)


def large_values():
    """Each job makes its own records."""
    jobs = {
        "2 GB in one key": "[(0, os.urandom(1000)) for n in range(500)], 4000, lambda k, v: [sum(map(len, v))], [2e9]",
        "10 M keys": "[(f'key-{part + n}', 1) for n in range(500)], 20_000, lambda k, v: [next(v)], [1e7]",
        "100 KB values": "[(part % 7, os.urandom(100_000))], 20_000, lambda k, v: [sum(map(len, v))], [2e9]",
    }
    commands = {"nothing": python("mf.from_splits([[1], [2]]).collect(on='local')")}
    for name, job in jobs.items():
        commands[name] = python(
            f"import os; make, parts, reducer, total = lambda part: {job}\n"
            "pairs = mf.from_iterable(range(0, 500 * parts, 500)).flat_map(make)\n"
            "assert [pairs.reduce_groups(reducer).reduce(mf.Sum(), memory='200MB', on='local')] == total"
        )
    show('Streaming reducers with memory="200MB"', take_turns(commands, 1))


if __name__ == "__main__":
    for part in (start_up, large_sort, large_values):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
