"""Generated programs against plain loops, in value and in gradient. `--full` runs a thousand of each."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.passes import blocks
from semigemm.planning import ragged
from tests.devices import On, assert_same, device_named, seeds
from tests.programs import Program

SEEDS = seeds("cpu", 8, 1000) + seeds("simulator", 60, 1000) + seeds("cuda", 8, 1000, pytest.mark.gpu)


@pytest.fixture(autouse=True)
def as_if_large(request, monkeypatch):
    """Has every second program make its temporaries in blocks, and every third sort its rows."""
    seed = request.node.callspec.params["seed"]
    if seed % 2:
        monkeypatch.setattr(blocks, "_LEAST_SIZE", 32)
        monkeypatch.setattr(blocks, "_RATIO", 1 / 16)
    if seed % 3 == 0:
        for name in ("_LEAST_WORK", "_LEAST_LENGTH", "_LEAST_SAVING"):
            monkeypatch.setattr(ragged, name, 0)


def generated(name, seed, smooth=False):
    program = Program(seed, longest=4 if name == "simulator" else 7, smooth=smooth)
    print(program.text, program.options, {key: array.shape for key, array in program.operands.items()})
    return program


def assert_results(program, found):
    if len(program.results) > 1:
        assert found._fields == tuple(program.results)
    for name, array in zip(program.results, found if len(program.results) > 1 else [found], strict=True):
        expected = program.expected(name)
        assert_same(array, expected, expected.dtype, tolerance=1e-11)


@pytest.mark.parametrize(("name", "seed"), SEEDS)
def test_values(name, seed):
    program = generated(name, seed)
    assert_results(
        program, On(device_named(name)).contract(program.text, **program.operands, **program.options)
    )


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 4, 300) + seeds("simulator", 40, 1000))
def test_values_under_a_memory_limit(name, seed):
    """The limit is the least, among a few, that the program can be cut to fit."""
    program = generated(name, seed)
    options = {**program.options, "device": device_named(name)}
    whole = sg.compile(program.text, **options).explain(**program.operands).memory
    for limit in np.linspace(whole / 4, 4 * whole, 16).astype(int).tolist():
        limited = sg.compile(program.text, memory_limit=limit, **options)
        if limited.explain(**program.operands).memory <= limit:
            break
    assert_results(program, limited(**program.operands))


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 4, 300) + seeds("simulator", 40, 1000))
def test_gradients(name, seed):
    program = generated(name, seed, smooth=True)
    wanted = [key for key, array in program.operands.items() if array.dtype.kind == "f"]
    _, found = sg.compile(program.text, device=device_named(name), **program.options).grad(
        *wanted, **program.operands
    )
    for key in wanted:
        assert_same(found[key], program.gradient(key), tolerance=1e-9)
