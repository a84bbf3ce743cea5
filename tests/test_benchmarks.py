"""The benchmark harness, on a clock that the test controls."""

import json
import sys
import types

import pytest

from benchmarks import __main__ as command
from benchmarks import harness
from benchmarks.harness import Case, Figure, Peer, Target


@pytest.fixture
def report(monkeypatch, tmp_path):
    """Runs rows whose calls return the seconds that they are to take."""

    def run(rows, *arguments):
        monkeypatch.setattr(harness, "wall_clock", lambda call, count: call() * count)
        monkeypatch.setitem(sys.modules, "benchmarks.cpu_sample", types.SimpleNamespace(ROWS=rows))
        monkeypatch.setattr(command, "select_suites", lambda beginnings: ["cpu_sample"])
        monkeypatch.setattr("sys.argv", ["benchmarks", "--json", str(tmp_path / "report.json"), *arguments])
        status = command.main()
        return status, {row["row"]: row for row in json.loads((tmp_path / "report.json").read_text())["rows"]}

    return run


def test_rates_ratios_and_targets(report, capsys):
    peers = {"same work": lambda: 1.0, "copy": Peer(lambda: 0.25, bytes=1e12), "absent": lambda: 1 / 0}
    targets = [Target(7.9), Target(2.1, "same work"), Target(0.5, "copy"), Target(1, "absent")]
    status, rows = report({"row": lambda: Case(lambda: 0.5, bool, 4e12, 1e12, peers, targets)})
    row = rows["row"]
    assert (status, row["seconds"], row["tops"], row["terabytes_per_second"]) == (0, 0.5, 8, 2)
    assert [peer.get("ratio") for peer in row["peers"].values()] == [2, 0.5, None]
    assert [target["met"] for target in row["targets"]] == [True, False, True, None]
    assert "2.1 × same work: MISSED" in capsys.readouterr().out


def test_a_wrong_result_is_not_timed_and_loses_no_other_row(report):
    rows = {
        "wrong": lambda: Case(lambda: 0.5, lambda result: result == 2),
        "figure": lambda: Figure(3, "s", at_most=2),
        "not selected": lambda: 1 / 0,
    }
    status, rows = report(rows, "-k", "wrong|figure")
    assert (status, list(rows)) == (1, ["wrong", "figure"])
    assert "seconds" not in rows["wrong"]
    assert rows["figure"]["targets"] == [{"target": "≤ 2 s", "met": False}]


@pytest.mark.full
@pytest.mark.parametrize(
    ("build", "sizes"),
    [
        ("forward", (3, 9, 5)),
        ("forward_gradients", (3, 9, 5)),
        ("viterbi", (3, 9, 5)),
        ("long_chain", (12, 3)),
        ("ctc", (2, 12, 3, 5)),
        ("warpings", (9, 6)),
    ],
)
def test_the_gpus_rows_of_recurrences_run_at_tiny_sizes(build, sizes):
    pytest.importorskip("jax")
    suite = pytest.importorskip("benchmarks.gpu_recurrences")
    record = harness.measure(getattr(suite, build)(*sizes, ms=1, device="cpu"), gpu=False, repeats=1)
    assert [peer.get("error") for peer in record["peers"].values()] == [None]
