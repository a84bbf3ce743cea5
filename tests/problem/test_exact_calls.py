"""Generated calls on integers give the exact value in the right dtype, or raise. `--full` runs a thousand."""

import re
from collections import Counter
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest

import semigemm as sg
from tests.devices import On, device_named, python, seeds
from tests.exact.calls import Call
from tests.exact.operands import KINDS, draw
from tests.exact.reductions import REDUCTIONS
from tests.exact.storage import fields
from tests.exact.verdicts import Verdict, points
from tests.memories import cut_at_random
from tests.test_statements import forced_path

REFUSALS = {"overflow": OverflowError, "domain": sg.DomainError, "notation": sg.NotationError}
MANNERS = ["as planned", "forced path", "cut at random", "forced path", "least memory"]


@cache
def semiring(name):
    reduction = REDUCTIONS[name]
    return name if reduction.options is None else sg.Semiring(name, *reduction.algebra, **reduction.options)


def invoke(on, call, operands, wants_arg, **options):
    """The call's output, and its winners if they are wanted."""
    if not call.reduction.is_reducer:
        options["semiring"] = semiring(call.reduction.name)
    if call.dtype is not None:
        options["dtype"] = call.dtype
    if call.as_einsum:
        result = (on.argeinsum if wants_arg else on.einsum)(call.text, *operands.values(), **options)
    else:
        result = (on.argcontract if wants_arg else on.contract)(call.text, **operands, **options)
    return result if wants_arg else (result, None)


def in_least_memory(on, call, operands, wants_arg, **options):
    """`invoke` under the lowest limit that the call says it can meet."""
    try:
        return invoke(on, call, operands, wants_arg, **options, memory_limit=1)
    except sg.ShapeError as error:
        needed = re.search(r"needs ([\d,]+) bytes", str(error))
        if not needed:
            raise
    return invoke(on, call, operands, wants_arg, **options, memory_limit=int(needed[1].replace(",", "")))


def check_output(verdict, output, before):
    """`before` holds the fields of a given output as they were: what is not written must not change."""
    assert not verdict.required, f"gave {output!r} in place of a refusal: {verdict.required}"
    assert len(fields(output)) == len(verdict.expected)
    for field, (actual, expected) in enumerate(zip(fields(output), verdict.expected, strict=True)):
        actual = np.asarray(actual)
        if before:
            expected = np.where(verdict.written, expected, before[field])
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
            f"gave {actual!r}, not {expected!r}"
        )
        right = actual == expected
        if actual.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                right |= (abs(actual - expected) <= verdict.tolerance) | np.isinf(verdict.tolerance)
        assert right.all(), f"gave {actual!r}, not {expected!r}"


def check_winners(verdict, indices):
    call = verdict.call
    assert set(indices) == set(call.reduced)
    inner = points(call, call.reduced)
    for place in verdict.free_at:
        if verdict.tolerance[place] > 0.1:  # rounding may make or break a tie
            continue
        found = {index: int(indices[index][place]) for index in call.reduced}
        allowed = [inner[position] for position in verdict.winners(place)]
        assert found in (allowed or [dict.fromkeys(call.reduced, -1)])


def check_call(on, call, kind, seed, run, **options):
    """Makes the call with one kind of data: checked and then, if it succeeds, unchecked."""
    verdict = Verdict(call, draw(call, kind, seed))
    wants_arg = call.reduction.has_arg and call.assignment != "+=" and not call.scatters and seed % 2 == 1
    for check in [True, False] if verdict.holds_unchecked else [True]:
        operands = draw(call, kind, seed)
        print(f"{kind}, {check=}: {operands}")
        before = [array.copy() for array in fields(operands.get("out", ()))]
        try:
            output, indices = run(on, call, operands, wants_arg, check=check, **options)
        except sg.SemigemmError as error:  # `on` has checked that no array changed
            refusal = next((name for name, cause in REFUSALS.items() if isinstance(error, cause)), None)
            if check and refusal in verdict.allowed:
                return
            raise
        check_output(verdict, output, before)
        if wants_arg:
            check_winners(verdict, indices)


def generated(name, seed):
    """Each device gets calls of its own. The simulator's are short."""
    return Call(f"{name} {seed}", longest=5 if name == "simulator" else 40)


QUICK = {"cpu": 5, "simulator": 34, "cuda": 10}


@pytest.mark.parametrize(
    ("name", "seed"),
    seeds("cpu", QUICK["cpu"], 1000)
    + seeds("simulator", QUICK["simulator"], 1000)
    + seeds("cuda", QUICK["cuda"], 1000, pytest.mark.gpu),
)
def test_call(name, seed):
    on, call, manner = On(device_named(name)), generated(name, seed), MANNERS[seed % len(MANNERS)]
    options = {"schedule": forced_path(name, call)} if manner == "forced path" else {}
    print(call.text, call.reduction.name, f"dtype={call.dtype}", manner, options)
    run = in_least_memory if manner == "least memory" else invoke
    for kind in KINDS:
        with cut_at_random(seed, copied=False) if manner == "cut at random" else nullcontext():
            check_call(on, call, kind, seed, run, **options)


@pytest.mark.parametrize("name", QUICK)
def test_many_calls_must_succeed_and_many_must_raise(name):
    """Otherwise a back end that refused every call, or none, could pass."""
    duties = Counter()
    for seed in range(QUICK[name]):
        call = generated(name, seed)
        for kind in KINDS:
            verdict = Verdict(call, draw(call, kind, seed))
            duties["raise" if verdict.required else "either" if verdict.allowed else "succeed"] += 1
    assert duties["succeed"] > 0.5 * duties.total()
    assert duties["raise"] > 0.15 * duties.total()
    assert duties["either"] < 0.15 * duties.total()


def test_the_model_imports_nothing_of_semigemm():
    program = """
        import sys

        for name in [name for name in sys.modules if name.startswith("semigemm")]:
            del sys.modules[name]
        import tests.exact.calls, tests.exact.operands, tests.exact.verdicts

        print("semigemm" in sys.modules)
    """
    assert python(program) == "False"
