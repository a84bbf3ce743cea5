"""Checks and times one row of a benchmark.

A suite is a module named `cpu*.py` or `gpu*.py` in this package. Its `ROWS` maps each row's name to a
function of no arguments that builds the operands and returns a `Case` to time, or a `Figure` that it has
measured itself.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

Call = Callable[[], Any]
Clock = Callable[[Call, int], float]
"""The seconds that so many calls in a row take."""

SAMPLE_SECONDS = 0.005  # a shorter call is repeated until a sample lasts this long


@dataclass(frozen=True)
class Peer:
    """A peer that does another amount of work than the row (a smaller n, or a copy), so rates are compared.

    Give `operations` or `bytes`. Any other peer is a plain function, and times are compared.
    """

    call: Call
    operations: float = 0
    bytes: float = 0


@dataclass(frozen=True)
class Target:
    """At least `least` Top/s or, with `of`, `least` times the speed of the peer of that name."""

    least: float
    of: str | None = None


@dataclass(frozen=True)
class Case:
    """A call to time. `check` gets its first result, and raises or returns False if that is wrong."""

    call: Call
    check: Callable[[Any], Any]
    operations: float = 0  # 2·M·N·K for a product
    bytes: float = 0  # the least that must be read and written
    peers: Mapping[str, Call | Peer] = field(default_factory=dict)
    targets: Sequence[Target] = ()
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # held throughout, as a thread limit is
    wall_clock: bool = False  # on a GPU: time the host, to measure the cost of a launch
    note: str = ""


@dataclass(frozen=True)
class Figure:
    """Something other than a warm call's time: a first call's, or peak memory."""

    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    peers: Mapping[str, float] = field(default_factory=dict)  # in the same unit
    note: str = ""


def wall_clock(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return time.perf_counter() - start


def synchronised_wall_clock(call: Call, count: int) -> float:
    import torch

    torch.cuda.synchronize()
    return wall_clock(call, count) + wall_clock(torch.cuda.synchronize, 1)


def cuda_events(call: Call, count: int) -> float:
    """Times PyTorch's current stream. A peer that runs on another stream must wait for its own work."""
    import torch

    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    wall_clock(call, count)
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1e3


def measure(row: Case | Figure, gpu: bool, repeats: int) -> dict[str, Any]:
    """The row's record, as it appears in the JSON report."""
    if isinstance(row, Figure):
        return _figure_record(row)
    clock = wall_clock if not gpu else synchronised_wall_clock if row.wall_clock else cuda_events
    with row.context():
        verdict = row.check(row.call())
        if verdict is not None and not verdict:
            raise AssertionError("the result is wrong")
        return _case_record(row, clock, repeats)


def _case_record(case: Case, clock: Clock, repeats: int) -> dict[str, Any]:
    peers = {name: peer if isinstance(peer, Peer) else Peer(peer) for name, peer in case.peers.items()}

    # 1. Warm up. A peer that cannot run loses its own figure, not the row's.
    runs: dict[str | None, tuple[Call, int]] = {None: (case.call, _calls_per_sample(case.call, clock))}
    failures = {}
    for name, peer in peers.items():
        try:
            runs[name] = peer.call, _calls_per_sample(peer.call, clock)
        except Exception as error:
            failures[name] = {"error": describe(error)}

    # 2. Take turns, so that a drift of the machine's speed falls on all alike.
    samples: dict[str | None, list[float]] = {name: [] for name in runs}
    for _ in range(repeats):
        for runner, (call, count) in runs.items():
            samples[runner].append(clock(call, count) / count)

    # 3. Compare.
    ours = _timing(samples[None], case.operations, case.bytes)
    theirs = {name: _compared(ours, case, peers[name], samples[name]) for name in peers if name in runs}
    targets = [_verdict(target, ours, theirs) for target in case.targets]
    return {**ours, "peers": theirs | failures, "targets": targets, "note": case.note}


def _calls_per_sample(call: Call, clock: Clock) -> int:
    if clock(call, 1) < 10 * SAMPLE_SECONDS:
        call()
    return math.ceil(SAMPLE_SECONDS / max(clock(call, 1), 1e-6))


def _timing(samples: list[float], operations: float, size: float) -> dict[str, Any]:
    median = statistics.median(samples)
    return {
        "seconds": median,
        "spread": (max(samples) - min(samples)) / median,
        "tops": operations / median / 1e12 or None,
        "terabytes_per_second": size / median / 1e12 or None,
    }


def _compared(ours: dict[str, Any], case: Case, peer: Peer, samples: list[float]) -> dict[str, Any]:
    same_work = not (peer.operations or peer.bytes)
    work = case if same_work else peer
    theirs = _timing(samples, work.operations, work.bytes)
    if same_work:
        return {**theirs, "ratio": theirs["seconds"] / ours["seconds"]}
    rate = "tops" if peer.operations else "terabytes_per_second"
    return {**theirs, "ratio": ours[rate] / theirs[rate]}


def _verdict(target: Target, ours: dict[str, Any], peers: dict[str, Any]) -> dict[str, Any]:
    reached = ours["tops"] if target.of is None else peers.get(target.of, {}).get("ratio")
    return {
        "target": f"{target.least:.3g} " + ("Top/s" if target.of is None else f"× {target.of}"),
        "met": None if reached is None else reached >= target.least,
    }


def _figure_record(figure: Figure) -> dict[str, Any]:
    targets = []
    if figure.at_least is not None:
        targets += [
            {"target": f"≥ {figure.at_least:g} {figure.unit}", "met": figure.value >= figure.at_least}
        ]
    if figure.at_most is not None:
        targets += [{"target": f"≤ {figure.at_most:g} {figure.unit}", "met": figure.value <= figure.at_most}]
    return {
        "value": float(figure.value),
        "unit": figure.unit,
        "peers": {name: {"value": float(value)} for name, value in figure.peers.items()},
        "targets": [{**target, "met": bool(target["met"])} for target in targets],
        "note": figure.note,
    }


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
