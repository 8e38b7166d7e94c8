"""The two ends of the range: a three-line job, and a sort of six times the allowed memory."""

import json
import sys
import tempfile
from pathlib import Path

import inputs
from measure import measure, show, take_turns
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


if __name__ == "__main__":
    start_up()
    large_sort()
