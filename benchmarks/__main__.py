"""Runs the benchmark suites: prints a table, and writes the same figures as JSON."""

import argparse
import gc
import importlib
import importlib.metadata
import json
import os
import pkgutil
import platform
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import benchmarks
from benchmarks.harness import Case, Figure, describe, measure

PACKAGES = (
    "semigemm",
    "numpy",
    "numba",
    "numba-cuda",
    "torch",
    "triton",
    "jax",
    "scipy",
    "tropical-gemm",
    "python-graphblas",
)
HEADER = f"{'row':48} {'median':>10} {'spread':>7} {'op/s':>9} {'B/s':>9}  speed ÷ peer's | targets"
VERDICTS = {True: "met", False: "MISSED", None: "not measured"}

Record = dict[str, Any]


def main() -> int:
    options = parse_arguments()
    suites = select_suites(options.suites)
    report: Record = {"machine": machine(gpu=any(suite.startswith("gpu") for suite in suites)), "rows": []}
    print(*(f"{name}: {value}" for name, value in report["machine"].items()), sep="\n")

    for suite, name, build in rows(suites, options.rows):
        if options.list:
            print(f"{suite}: {name}")
            continue
        if not report["rows"] or report["rows"][-1]["suite"] != suite:
            print(f"\n{suite}\n{HEADER}")
        record = {"suite": suite, "row": name, **run(build, suite.startswith("gpu"), options.repeats)}
        print(table_line(record), flush=True)
        report["rows"].append(record)
        options.json.write_text(json.dumps(report, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")

    failed = sum("error" in record for record in report["rows"])
    verdicts = [target["met"] for record in report["rows"] for target in record.get("targets", ())]
    if not options.list:
        print(f"\n{len(report['rows'])} rows, {failed} failed")
        print(f"{verdicts.count(True)} of {len(verdicts)} targets met")
    return 1 if failed or not (options.list or report["rows"]) else 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help="beginnings of suites' names (default: all that can run here)"
    )
    parser.add_argument("-k", "--rows", default="", help="a regular expression that selects rows by name")
    parser.add_argument("--repeats", type=int, default=7, help="samples of each call (default: 7)")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"), help="default: benchmark.json")
    parser.add_argument("--list", action="store_true", help="name the rows without running them")
    return parser.parse_args()


def select_suites(beginnings: list[str]) -> list[str]:
    if not beginnings and not gpu_name():
        print("The GPU suites are left out: they need PyTorch and a CUDA device.")
        beginnings = ["cpu"]
    modules = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    suites = [name for name in modules if name.startswith(("cpu", "gpu"))]
    for beginning in beginnings:
        if not any(suite.startswith(beginning) for suite in suites):
            sys.exit(f"no suite's name begins with {beginning!r}; the suites are {', '.join(suites)}")
    return [suite for suite in suites if suite.startswith(tuple(beginnings or [""]))]


def rows(suites: list[str], pattern: str) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    for suite in suites:
        load = partial(importlib.import_module, f"benchmarks.{suite}")
        try:
            builders = getattr(load(), "ROWS", {})
        except Exception:
            yield suite, "(import)", load  # fails again, as a row
            continue
        yield from ((suite, name, build) for name, build in builders.items() if re.search(pattern, name))


def run(build: Callable[[], Case | Figure], gpu: bool, repeats: int) -> Record:
    gc.collect()  # the last row's operands
    try:
        return measure(build(), gpu, repeats)
    except Exception as error:
        traceback.print_exc(limit=-4)
        return {"error": describe(error)}


def gpu_name() -> str | None:
    try:
        import torch
    except ImportError:
        return None
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def machine(gpu: bool) -> Record:
    from llvmlite.binding import get_host_cpu_name

    installed = {
        package.name.lower().replace("_", "-"): package for package in importlib.metadata.distributions()
    }
    versions = [f"{name} {installed[name].version}" for name in PACKAGES if name in installed]
    return {
        "cpu": f"{get_host_cpu_name()}, {os.cpu_count()} threads",
        **({"gpu": gpu_name()} if gpu else {}),
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def table_line(record: Record) -> str:
    if "error" in record:
        return f"{record['row']:48} FAILED: {record['error']}"
    if "value" in record:
        figures = f"{record['value']:10.4g} {record['unit']:27}"
    else:
        rates = (f"{prefixed(1e12 * (record[key] or 0)):>9}" for key in ("tops", "terabytes_per_second"))
        figures = f"{prefixed(record['seconds']):>9}s {record['spread']:7.1%} {' '.join(rates)}"
    peers = ", ".join(peer_cell(name, peer) for name, peer in record["peers"].items())
    targets = ", ".join(f"{target['target']}: {VERDICTS[target['met']]}" for target in record["targets"])
    return f"{record['row']:48} {figures}  " + " | ".join(filter(None, [peers, targets, record["note"]]))


def peer_cell(name: str, peer: Record) -> str:
    if "error" in peer:
        return f"{name} FAILED ({peer['error']})"
    return f"{peer['ratio']:.2f} × {name}" if "ratio" in peer else f"{name}: {peer['value']:.4g}"


def prefixed(value: float) -> str:
    """Four digits and an SI prefix; nothing for 0."""
    scales = zip(("T", "G", "M", "k", "", "m", "µ", "n"), range(12, -10, -3), strict=True)
    return next((f"{value / 10**power:.4g} {prefix}" for prefix, power in scales if value >= 10**power), "")


if __name__ == "__main__":
    sys.exit(main())
