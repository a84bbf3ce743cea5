"""Generated statements against the oracle. `--full` runs a thousand."""

from itertools import product

import numpy as np
import pytest

from tests import oracle, paths_cpu, paths_cuda
from tests.devices import On, assert_same, device_named, seeds
from tests.statements import Statement


def points(statement, indices):
    ranges = (range(statement.lengths[index]) for index in indices)
    return [dict(zip(indices, values, strict=True)) for values in product(*ranges)]


def terms_at(statement, at):
    """The terms of one output, in order, with the zero for those that a `pad` leaves out."""
    terms = [statement.term.value(at | inner) for inner in points(statement, statement.reduced)]
    return [statement.algebra.zero if term is None else term for term in terms]


def expected_output(statement):
    algebra, old = statement.algebra, statement.keywords.get("out")
    output = np.full(statement.shape, algebra.zero, object) if old is None else old.astype(object)
    for at in points(statement, statement.free):
        value = oracle.fold(algebra, terms_at(statement, at))
        if statement.finaliser:
            value = statement.finaliser.value(at | {"_": value})
        place = tuple(part.value(at) for part in statement.left)
        output[place] = algebra.plus(output[place], value) if statement.assignment == "+=" else value
    return oracle.to_arrays(algebra, output, statement.dtype)


def check_winners(statement, indices):
    inner = points(statement, statement.reduced)
    assert set(indices) == set(statement.reduced)
    for at in points(statement, statement.free):
        terms = terms_at(statement, at)
        first = oracle.first_winner(statement.algebra, terms)
        place = tuple(part.value(at) for part in statement.left)
        found = {index: int(indices[index][place]) for index in statement.reduced}
        if first < 0:
            assert found == dict.fromkeys(statement.reduced, -1)
        elif statement.factors <= 2:
            assert found == inner[first]
        else:  # a network gives any one optimum
            assert terms[inner.index(found)] == terms[first]


def forced_path(name, statement):
    """A small-tiled schedule of a family that runs any such statement."""
    paths = paths_cpu.PATHS if name == "cpu" else paths_cuda.PATHS
    able = [
        path
        for path in paths
        if path.startswith(("scalar", "depth", "outputs", "packed", "generic", "tiled"))
    ]
    if statement.scatters:
        able = [path for path in able if not path.startswith(("tiled", "outputs-whole"))]
    return paths[statement.rng.choice(able)]


@pytest.mark.parametrize(
    ("name", "seed"),
    seeds("cpu", 40, 1000) + seeds("simulator", 100, 1000) + seeds("cuda", 28, 1000, pytest.mark.gpu),
)
def test_statement(name, seed):
    on, statement = On(device_named(name)), Statement(seed, longest=6 if name == "simulator" else 70)
    expected = expected_output(statement)
    if seed % 3:
        statement.keywords["schedule"] = forced_path(name, statement)
    print(
        statement.text, statement.name, statement.dtype, statement.lengths, statement.keywords.get("schedule")
    )
    if statement.assignment == ":=" and statement.name not in ("plus_times", "log") and seed % 2:
        result, indices = on.argcontract(statement.text, **statement.keywords)
        check_winners(statement, indices)
    else:
        result = on.contract(statement.text, **statement.keywords)
    assert_same(result, expected, statement.dtype, tolerance=1e-11 * (statement.name == "log"))
