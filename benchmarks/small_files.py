"""10,000 files of 20 records, against `cat` and the same job on one file."""

import tempfile
from pathlib import Path

import inputs
from measure import python, show, take_turns
from run import sources_of


def small_files():
    for job, reader, header in (("wordcount", "text", 0), ("mean", "csv", 1), ("sessions", "jsonl", 0)):
        lines = sources_of(job, 0.1)[0].read_bytes().splitlines(keepends=True)[: 200_000 + header]
        with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as name:
            Path(name, "one").write_bytes(b"".join(lines))
            Path(name, "many").mkdir()
            for at in range(header, len(lines), 20):
                Path(name, "many", f"{at:06}").write_bytes(b"".join(lines[:header] + lines[at : at + 20]))
            one, many = (python(f"jobs.{job}({name + path!r}).collect()") for path in ("/one", "/many"))
            cat = ["sh", "-c", 'cat "$0"/many/* > "$0"/joined; exec "$@"', name, *one]
            files = python(f"mf.read_files({name + '/many'!r}).map(lambda file: hash(file[1])).collect()")
            show(
                f"10,000 {reader} files",
                take_turns({"cat, then one file": cat, "the files": many, "read_files": files}, 5),
            )


if __name__ == "__main__":
    small_files()
