"""Each reader and writer with a Python function, against Dask bag on the usual parser. Name cases to run only those."""

import gzip
import struct
import sys
import tempfile
from pathlib import Path

import inputs
import polars as pl
from measure import python, show, take_turns
from run import sources_of

SCALE = 0.5


def copy_of(source, suffix, write):
    def maker(file, rng, scale):
        write(sources_of(source, scale)[0], file)

    maker.__name__ = source
    return str(inputs.make(maker, suffix, SCALE))


def sequence_file(source, file):
    file.write(b"SEQ\6" + b"\x19org.apache.hadoop.io.Text" * 2 + bytes(6) + (sync := b"0123456789abcdef"))
    with open(source, "rb") as lines:
        for number, line in enumerate(lines, 1):
            file.write(struct.pack(">ii", 101, 11) + b"\x0a" + line[:10] + b"\x59" + line[10:99])
            file.write(b"" if number % 1000 else b"\xff" * 4 + sync)


def readers():
    """For each case: the mapfold source, the Dask bag, and a function that no kernel can run."""
    text, table, events = (str(sources_of(job, SCALE)[0]) for job in ("sort", "mean", "sessions"))
    parquet = copy_of("mean", ".parquet", lambda source, file: pl.read_csv(source).write_parquet(file))
    packed = copy_of(
        "sessions", ".jsonl.gz", lambda source, file: file.write(gzip.compress(source.read_bytes(), 3))
    )
    pairs = copy_of(
        "sort",
        ".tsv",
        lambda source, file: file.writelines(line[:10] + b"\t" + line[10:] for line in source.open("rb")),
    )
    on_row, on_event = 'hash(r["store"]) + r["quantity"]', 'hash(r["user"]) + r["ms"]'
    return {
        "text": (f"mf.read_text({text!r})", f"d.read({text!r})", "hash(r)"),
        "key-values": (f"mf.read_key_values({pairs!r})", f"d.key_values({pairs!r})", "hash(r[0])"),
        "csv": (f"mf.read_csv({table!r})", f"d.rows({table!r})", on_row),
        "jsonl": (f"mf.read_jsonl({events!r})", f"d.read({events!r}).map(json.loads)", on_event),
        "gzip": (f"mf.read_jsonl({packed!r})", f"dask.bag.read_text({packed!r}).map(json.loads)", on_event),
        "parquet": (f"mf.read_parquet({parquet!r})", f"d.row_groups({parquet!r})", on_row),
        "sequence": (
            f"mf.read_sequence_file({copy_of('sort', '.seq', sequence_file)!r})",
            None,
            "hash(r[0])",
        ),
    }


def dask(source):
    return python(f"import json, dask.bag, with_dask as d\n{source}", with_mapfold=False)


def read(name, ours, theirs, function):
    commands = {"mapfold": python(f"{ours}.map(lambda r: ({function}) & 1).reduce(mf.Sum())")}
    if theirs:
        commands["dask"] = dask(f"{theirs}.map(lambda r: ({function}) & 1).sum().compute()")
    show(f"Read {name}", take_turns(commands))


def write(name):
    text = str(sources_of("sort", SCALE)[0])
    record = "(r[:10], hash(r))" if name == "text" else '{"key": r[:10], "n": hash(r), "rest": r[20:99]}'
    with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as out:
        ours = f"mf.read_text({text!r}).map(lambda r: {record}).write({out + '/a'!r}, format={name!r}, overwrite=True)"
        theirs = f"d.save_as({name!r}, d.read({text!r}).map(lambda r: {record}), {out + '/b'!r})"
        show(f"Write {name}", take_turns({"mapfold": python(ours), "dask": dask(theirs)}))


def small_files():
    """10,000 files of 20 records."""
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
    asked = sys.argv[1:]
    for name, case in readers().items():
        if not asked or name in asked:
            read(name, *case)
    for name in ("text", "csv", "jsonl", "parquet"):
        if not asked or f"write-{name}" in asked:
            write(name)
    if not asked or "small" in asked:
        small_files()
