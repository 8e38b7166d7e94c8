"""The Spark and Dask executors, against real clusters on loopback."""

import time

import merges
import pytest
from conftest import needs_spark
from distributed import Client

import mapfold as mf
from mapfold.driver import placement


def check_cluster(on, name, tmp_path):
    marks = mf.from_splits([[("maths", 12), ("maths", 18)], [("maths", 12), ("info", 10)]])
    report = merges.combined(lambda values: sum(values) / len(values))(marks).write(
        tmp_path / "out.txt", on=on
    )
    assert (tmp_path / "out.txt").read_text() == "info\t10.0\nmaths\t14.0\n" and report.on == name
    assert [finding.kind for finding in report.findings] == ["merge", "placement"]


def test_dask(tmp_path):
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        check_cluster(client, "dask", tmp_path)
        with pytest.raises(mf.TaskError, match="ZeroDivisionError"):
            mf.from_iterable([0]).map(lambda n: 1 / n).collect(on=client)


@needs_spark
def test_spark(tmp_path):
    check_cluster("local[2]", "spark", tmp_path)


@needs_spark
def test_auto_moves_to_a_named_cluster_only_when_it_pays(tmp_path, monkeypatch):
    job = mf.from_splits([[n] for n in range(6)]).map(lambda n: time.sleep(0.1) or n)
    monkeypatch.setenv("MAPFOLD_CLUSTER", "local[2]")
    assert job.write(tmp_path / "near.txt").on != "spark"
    monkeypatch.setattr(placement, "CLUSTER_START", 0.01)
    assert job.write(tmp_path / "far.txt", workers=2).on == "spark"
    assert (tmp_path / "far.txt").read_text() == (tmp_path / "near.txt").read_text()


def test_no_cluster_is_used_unless_one_is_named(monkeypatch):
    monkeypatch.delenv("MAPFOLD_CLUSTER", raising=False)
    assert not placement.cluster_pays(1e6, 2)
