"""Large products of random shapes and layouts, on whatever schedule the cost model picks.

Every output must be written, and a sample of them, with every corner, must equal NumPy's formula.
"""

import random
from itertools import product
from math import inf, prod

import numpy as np
import pytest

from tests.devices import On, assert_same, seeds

# Plus, times, and for each dtype the magnitude up to which results stay exact.
SEMIRINGS = {
    "plus_times": (np.add, np.multiply, {"f2": 1, "f4": 3, "f8": 99, "i4": 9, "c8": 2}),
    "max_plus": (np.maximum, np.add, {"f2": 999, "f4": 99_999, "f8": 99_999, "i2": 2000, "i4": 10**8}),
    "min_plus": (np.minimum, np.add, {"f4": 99_999, "f8": 99_999, "i2": 9999, "i8": 10**12}),
    "max_min": (np.maximum, np.minimum, {"f4": 99_999}),
    "log": (np.logaddexp, np.add, {"f4": 9, "f8": 999}),
}
MOST_TERMS = {"cpu": 2**28, "cuda": 2**35}
MOST_ELEMENTS, LONGEST_DEPTH = 2**24 + 2**22, 2**20


def lengths_of(rng, most_terms):
    """The batch is e and f, the rows i and h, the columns j and g, and the depth k and l."""
    while True:
        labels = [*"ijk", *(x for x in "efhgl" if rng.random() < (0.4 if x == "e" else 0.15))]
        lengths = {label: int(2 ** rng.uniform(0, 17 if label in "eijk" else 5)) for label in labels}
        if rng.random() < 0.5:  # wide loads need round lengths
            lengths = {label: n // 8 * 8 or n for label, n in lengths.items()}
        sizes = [prod(lengths.get(x, 1) for x in group) for group in ("efihkl", "efjgkl", "efihjg", "kl")]
        large = most_terms >> rng.choice([1, 6, 12]) <= prod(lengths.values()) <= most_terms
        if large and max(sizes) <= MOST_ELEMENTS and sizes[-1] <= LONGEST_DEPTH:
            return lengths


def laid_out(rng, values):
    """The same values, with their axes in any order in memory, and perhaps offset or reversed."""
    order = rng.sample(range(values.ndim), values.ndim) if rng.random() < 0.6 else list(range(values.ndim))
    memory = values.transpose(order)
    margin, step = rng.choice([(0, 1)] * 4 + [(1, 1), (8, 1), (0, -1)])
    view = np.empty((*memory.shape[:-1], memory.shape[-1] + margin), values.dtype)[..., margin:][..., ::step]
    view[...] = memory
    return view.transpose(np.argsort(order))


@pytest.mark.parametrize(("device", "seed"), seeds("cpu", 6, 200) + seeds("cuda", 14, 300, pytest.mark.gpu))
def test_large_product(device, seed):
    rng, numbers = random.Random(f"{device} {seed}"), np.random.default_rng(seed)
    name = rng.choice([*SEMIRINGS, "plus_times", "max_plus"])
    plus, times, magnitudes = SEMIRINGS[name]
    (dtype, magnitude), lengths = rng.choice(list(magnitudes.items())), lengths_of(rng, MOST_TERMS[device])
    left, right, free = ([x for x in group if x in lengths] for group in ("efihkl", "efkljg", "efihjg"))
    low, high = rng.choice([(-magnitude, magnitude), (0, magnitude), (-magnitude, 0)])

    def drawn(labels):
        values = numbers.integers(low, high, [lengths[x] for x in labels], endpoint=True).astype(dtype)
        if values.dtype.kind == "f" and name != "plus_times" and rng.random() < 0.3:
            values.flat[::7] = inf if name == "min_plus" else -inf
        return laid_out(rng, values * (1 + 1j * (labels is left)) if values.dtype.kind == "c" else values)

    a, b, c = drawn(left), drawn(right), drawn(free)
    mode = rng.choice(["=", "=", "+=", "arg" if name not in ("plus_times", "log") else "="])
    poison = np.iinfo(dtype).max - 1 if c.dtype.kind == "i" else np.nan
    old = c.copy()
    if mode != "+=":
        c[...] = poison
    text = f"C{free} {'+=' if mode == '+=' else '='} A{left} * B{right}".replace("'", "")
    print(text, name, dtype, mode, lengths, a.strides, b.strides, c.strides)
    on = On(device)
    result = (on.argcontract if mode == "arg" else on.contract)(text, A=a, B=b, C=c, semiring=name)

    assert not (np.isnan(c) | (c == poison)).any()
    corners = product(*((0, lengths[x] - 1) for x in free))
    for place in {*corners, *(tuple(rng.randrange(lengths[x]) for x in free) for _ in range(200))}:
        at = dict(zip(free, place, strict=True))
        sides = (x[tuple(at.get(label, slice(None)) for label in own)] for x, own in [(a, left), (b, right)])
        terms = times(*sides, dtype=np.result_type(dtype, "i8"))
        total = plus.reduce(terms, axis=None)
        with np.errstate(over="ignore"):
            expected = (plus(total, old[place]) if mode == "+=" else total).astype(dtype)
        assert_same(c[place], expected, tolerance=100 * np.finfo(dtype).eps if name == "log" else 0)
        if mode == "arg":
            first = np.unravel_index((terms == total).argmax(), terms.shape)
            assert [k[place] for k in result[1].values()] == [k if abs(total) < inf else -1 for k in first]
