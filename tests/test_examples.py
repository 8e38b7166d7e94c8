import csv
import re
import runpy
import shlex
import statistics
import sysconfig
from collections import Counter
from pathlib import Path

import pytest
from conftest import ROOT

EXAMPLES, DATA = ROOT / "examples", ROOT / "examples/data"


def job(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["job"]


def test_word_count(save):
    counts = dict(job("wordcount")(DATA / "phrases.txt").collect())
    assert (len(counts), counts["le"]) == (10, 6)
    text = "Hadoop est un outil puissant toutefois cet outil a des limites qui le rendent moins puissant"
    counts = dict(job("wordcount")(save(text), min_length=4).collect())
    assert counts == dict.fromkeys(["hadoop", "toutefois", "limites", "rendent", "moins"], 1) | {
        "outil": 2,
        "puissant": 2,
    }


def test_word_count_of_the_standard_library_equals_counter():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    expected = Counter(word for file in files for word in file.read_text("utf-8").lower().split())
    assert job("wordcount")(*files).collect(on="local", memory="32MB") == sorted(expected.items())


def test_inverted_index():
    index = dict(job("inverted_index")(DATA / "pages.jsonl").collect())
    assert list(index) == ["mot1", "mot2", "mot3"]
    assert index["mot1"] == [("url1", 2), ("url6", 2), ("url7", 1)]


def test_matrix_times_vector(on):
    assert job("matrix_vector")(DATA / "matrix.csv", DATA / "vector.txt").collect(on=on) == [
        (0, 36),
        (1, 17),
        (2, 45),
    ]


def test_stores():
    with open(DATA / "sales.csv") as file:
        sales = list(csv.DictReader(file))
    found = job("stores")(DATA / "sales.csv").collect()
    assert [store for store, _ in found] == ["lyon", "nice", "paris"]
    for store, figures in found:
        amounts = [float(sale["amount"]) for sale in sales if sale["store"] == store]
        assert figures == {
            "turnover": sum(amounts),
            "mean": statistics.fmean(amounts),
            "median": statistics.median(amounts),
        }


def test_orders_with_customers():
    found = job("orders")(DATA / "orders.csv", DATA / "customers.csv").collect()
    assert [(city, *figures.values()) for city, figures in found] == [
        ("lyon", 1, 40),
        ("paris", 3, 230),
        ("unknown", 1, 15),
    ]


def test_sessions():
    assert job("sessions")(DATA / "visits.jsonl").collect() == [("u1", 2), ("u2", 1)]


def test_top_ten():
    assert job("top_ten")(DATA / "phrases.txt", n=3).collect() == [("le", 6), ("chat", 2), ("chien", 2)]


def test_pagerank_is_the_fixed_point():
    ranks = dict(job("pagerank")(DATA / "links.csv", rounds=40).collect())
    links = [line.split(",") for line in (DATA / "links.csv").read_text().split()[1:]]
    degrees = Counter(source for source, _ in links)
    assert sorted(ranks) == list("abcde") and list(ranks.values()) == sorted(ranks.values(), reverse=True)
    for page, rank in ranks.items():
        given = sum(ranks[source] / degrees[source] for source, target in links if target == page)
        assert rank == pytest.approx(0.15 + 0.85 * given, abs=1e-4)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_the_command_in_each_example_runs_on_its_sample_and_on_empty_input(path, mapfold, save, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    words = shlex.split(re.search(r"mapfold (run .*)", path.read_text())[1])
    assert mapfold(*words).stdout
    assert mapfold(*(save("") if "/data/" in word else word for word in words)).stdout == ""
