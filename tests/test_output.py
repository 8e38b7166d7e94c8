import csv
import datetime as dt
import gzip
import json
import math
import os
import random

import generate
import pytest

import mapfold as mf


def written(tmp_path, records, name, **options):
    """The file's text, which must not depend on whether records come one at a time or as columns."""
    texts = []
    for splits in ([records], [[record] for record in records]):
        mf.from_splits(splits).write(tmp_path / name, overwrite=True, **options)
        texts.append((tmp_path / name).read_bytes().decode())
    assert texts[0] == texts[1]
    return texts[0]


def test_text(tmp_path):
    records = [
        ("a", 1),
        ((1, "x"), {"n": [1.5, None]}),
        (dt.date(2026, 1, 2), math.nan),
        "line",
        {"a": 1},
        1e22,
    ]
    expected = 'a\t1\n[1,"x"]\t{"n":[1.5,null]}\n2026-01-02\tNaN\nline\n{"a":1}\n1e+22\n'
    assert written(tmp_path, records, "out.txt") == expected


@pytest.mark.parametrize(
    "record", ["a\nb", "a\r", ("a\tb", 1), ("a", "b\n"), ["a\tb", 1], "\ud800", object()]
)
def test_text_that_would_not_read_back(record, tmp_path):
    with pytest.raises(mf.OutputError):
        mf.from_iterable([record]).write(tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_columns_of_pairs(tmp_path):
    pairs = [(("a", 1), {"n": 2, "m": None}), (("b,\n", 2), {"m": 'say "x"', "n": 0.5})]
    expected = 'k,j,n,m\na,1,2,\n"b,\n",2,0.5,"say ""x"""\n'
    assert written(tmp_path, pairs, "out.csv", key_names=["k", "j"]) == expected
    assert written(tmp_path, [("a", 1), ("b", 2)], "out.tsv") == "key\tvalue\na\t1\nb\t2\n"
    assert (
        written(tmp_path, [("a", {"n": 1}), ("b", 2), 3], "out.jsonl")
        == '{"key":"a","n":1}\n{"key":"b","value":2}\n3\n'
    )


@pytest.mark.parametrize("seed", range(25))
def test_csv_and_jsonl_read_back(seed, tmp_path):
    rng = random.Random(seed)
    floats = [lambda rng: rng.random() * 10 ** rng.randrange(-8, 20), lambda rng: rng.uniform(1, 9)]
    draws = rng.choices(
        [*generate.SIMPLE[:1], *generate.SIMPLE[2:6], *floats, lambda rng: rng.choice(["", None, '"\n'])], k=2
    )
    records = [{"a": draws[0](rng), "b\n": draws[1](rng)} for _ in range(8)]
    lines = written(tmp_path, records, "out.jsonl").split("\n")[:-1]
    assert lines == [json.dumps(record, ensure_ascii=False, separators=(",", ":")) for record in records]
    written(tmp_path, records, "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        spelled = [
            [v if isinstance(v, str) else "" if v is None else json.dumps(v) for v in r.values()]
            for r in records
        ]
        assert list(csv.reader(file)) == [["a", "b\n"], *spelled]


def test_columns_must_agree(tmp_path):
    for splits in ([[{"a": 1}], [{"b": 1}]], [[{"a": 1}, {"b": 1}]], [[("k", {"key": 1})]]):
        with pytest.raises(mf.OutputError, match="column"):
            mf.from_splits(splits).write(tmp_path / "out.csv")


def test_parts_are_in_order_and_no_more_than_partitions(tmp_path, on):
    for data in (mf.from_splits([[n] for n in range(20)]), mf.from_iterable(range(19, -1, -1)).sort()):
        data.write(tmp_path / "out", partitions=3, format="csv", overwrite=True, on=on)
        assert sorted(os.listdir(tmp_path / "out")) == ["_SUCCESS", *(f"part-0000{n}.csv" for n in range(3))]
        assert [row["value"] for row in mf.read_csv(tmp_path / "out").collect()] == list(range(20))


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_compressed_output(suffix, tmp_path):
    for splits in ([[{"n": 1}], [], [{"n": 2}]], [[]]):
        mf.from_splits(splits).write(path := tmp_path / f"out.csv.{suffix}", overwrite=True)
        assert mf.read_csv(path).collect() == [record for split in splits for record in split]
    assert suffix != "gz" or gzip.decompress(path.read_bytes()) == b""


@pytest.mark.parametrize("name", ["out", "out.txt"])
def test_an_existing_output_survives_refusal_and_failure(name, tmp_path, on):
    path = tmp_path / name
    mf.from_iterable(["abc"] * 3).write(path, partitions=3)
    with pytest.raises(mf.OutputError, match="overwrite"):
        mf.from_iterable(["x"]).write(path)
    with pytest.raises(mf.TaskError):
        mf.from_splits([[1], [0]]).map(lambda n: 1 / n).write(path, overwrite=True, on=on)
    assert mf.read_text(path).collect() == ["abc"] * 3 and os.listdir(tmp_path) == [name]
    mf.from_iterable(["x"]).write(path, overwrite=True)
    assert mf.read_text(path).collect() == ["x"]


def test_overwrite_spares_inputs_and_other_folders(tmp_path, save):
    mf.from_iterable(["a"]).write(tmp_path / "out")
    source = save("a\n", "mine/notes.txt")
    for data, path in [
        (mf.read_text(tmp_path / "out"), tmp_path / "out"),
        (mf.read_text(source), source),
        (mf.from_iterable(["b"]), tmp_path / "mine"),
    ]:
        with pytest.raises(mf.OutputError):
            data.write(path, overwrite=True)
        assert mf.read_text(path).collect() == ["a"]


def test_the_work_folder_is_removed(tmp_path):
    assert mf.from_iterable([2, 1]).sort().collect(work_dir=tmp_path) == [1, 2]
    assert os.listdir(tmp_path) == []


def test_the_report_never_replaces_an_input(save):
    with pytest.raises(mf.OutputError, match="is an input"):
        mf.read_text(path := save("1", "in.json")).collect(report=path)
