"""Generated networks of sparse and dense factors, against NumPy's broadcast of all their terms."""

import random
from functools import reduce
from math import inf

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from tests.devices import assert_same, device_named, seeds, whole_numbers
from tests.sparse.matrices import filled, matrix, run

SEMIRINGS = {
    "plus_times": (np.add, np.multiply, 0),
    "min_plus": (np.minimum, np.add, inf),
    "max_times": (np.maximum, np.multiply, 0),
}


def network(rng, dtype):
    """Each factor's labels and operand, the output's labels, and all the labels."""
    extents = {label: rng.choice([1, 3, 4, 5]) for label in "ijkl"[: rng.randint(2, 4)]}
    factors = []
    for number in range(rng.randint(1, 5)):
        is_sparse, seed = number == 0 or rng.random() < 0.5, rng.randrange(10**6)
        labels = "".join(rng.sample(list(extents), 2 if is_sparse else rng.randint(1, 2)))
        shape = [extents[label] for label in labels]
        if is_sparse:
            operand = matrix(seed, *shape, rng.choice([0.3, 0.9]), 0, 4, dtype).asformat(
                rng.choice(["csr", "csc"])
            )
        else:
            operand = whole_numbers(seed, *shape, low=0, high=4, dtype=dtype)
        factors.append((labels, operand))
    rng.shuffle(factors)
    used = sorted({label for labels, _ in factors for label in labels})
    return factors, "".join(rng.sample(used, rng.randint(0, min(3, len(used))))), used


@pytest.mark.parametrize(
    ("name", "seed"),
    [*seeds("simulator", 10, 400), *seeds("cpu", 0, 40), *seeds("cuda", 40, 200, pytest.mark.gpu)],
)
def test_networks(name, seed):
    rng = random.Random(seed)
    semiring, dtype = (
        rng.choice(list(SEMIRINGS)),
        "float64" if name == "cuda" else rng.choice(["float64", "int64"]),
    )
    (plus, times, zero), (factors, output, used) = SEMIRINGS[semiring], network(rng, dtype)
    order = [*output, *(label for label in used if label not in output)]

    def spread(labels, operand):
        dense = np.einsum(
            f"{labels}->{''.join(x for x in order if x in labels)}", filled(operand.astype(float), zero)
        )
        return np.expand_dims(dense, [axis for axis, label in enumerate(order) if label not in labels])

    terms = reduce(times, (spread(*factor) for factor in factors))
    wanted = plus.reduce(terms, axis=tuple(range(len(output), len(order))))
    has_arg = semiring != "plus_times" and rng.random() < 0.6
    subscripts = f"{','.join(labels for labels, _ in factors)}->{output}"
    try:
        function = sg.argeinsum if has_arg else sg.einsum
        found = run(function, device_named(name), subscripts, *(x for _, x in factors), semiring=semiring)
    except sg.NotationError as error:
        assert "three or more sparse matrices" in str(error)
        assert len(output) == 2 and sum(sparse.issparse(operand) for _, operand in factors) > 2
        return
    values, winners = found if has_arg else (found, {})
    values = np.asarray(filled(values, zero))
    assert_same(np.where(values == np.iinfo(np.int64).max, inf, values), wanted)
    at = [np.asarray(filled(winners[label], -1)) for label in order[len(output) :] if winners]
    for place in np.ndindex(wanted.shape) if at else ():
        own = tuple(int(each[place]) for each in at)
        assert (
            set(own) == {-1}
            if wanted[place] == zero
            else min(own) >= 0 and terms[place + own] == wanted[place]
        )
