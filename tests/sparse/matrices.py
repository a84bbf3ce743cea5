"""Small sparse matrices, and the comparison of a call on them with the dense call."""

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from tests.devices import assert_same, device_named, whole_numbers

SIMULATOR = device_named("simulator")


def matrix(seed, rows, columns, density=0.35, low=-9, high=9, dtype=np.float64):
    """Whole numbers, stored zeros among them. Row 1 and column 2 are empty, and row 3 is otherwise full."""
    is_stored = np.random.default_rng(seed).random((rows, columns)) < density
    is_stored[3:4], is_stored[1:2], is_stored[:, 2:3] = True, False, False
    values = whole_numbers(seed + 1, rows, columns, low=low, high=high, dtype=dtype)
    return sparse.csr_array((values[is_stored], np.nonzero(is_stored)), shape=(rows, columns))


def filled(value, zero):
    """A sparse matrix as a dense array with this zero in its gaps. Anything else is left as it is."""
    if isinstance(value, tuple):
        zeros = zero if isinstance(zero, tuple) else [zero] * len(value)
        return tuple(map(filled, value, zeros))
    if not sparse.issparse(value):
        return value
    entries, zero = value.tocoo(), zero[0] if isinstance(zero, tuple) else zero
    if value.dtype.kind == "i" and np.isinf(zero):
        zero = np.iinfo(value.dtype).max if zero > 0 else np.iinfo(value.dtype).min
    dense = np.full(value.shape, zero, value.dtype)
    dense[entries.row, entries.col] = entries.data
    return dense


def places(value):
    """Where a sparse matrix has entries."""
    entries = value.tocoo()
    return set(zip(entries.row.tolist(), entries.col.tolist(), strict=True))


def run(function, device, /, *arguments, **keywords):
    """Calls a function on a device. On a GPU, the arrays and matrices go there as CuPy's and come back."""
    if device != "cuda":
        return function(*arguments, device=device, **keywords)
    import cupy
    from cupyx.scipy import sparse as gpu

    def there(value):
        if sparse.issparse(value):
            if value.dtype.kind in "iu":
                pytest.skip("CuPy has no sparse matrices of integers")
            return getattr(gpu, f"{value.format}_matrix")(value)
        return cupy.asarray(value) if isinstance(value, np.ndarray) else value

    def back(value):
        if isinstance(value, dict):
            return {key: back(item) for key, item in value.items()}
        return tuple(map(back, value)) if isinstance(value, tuple) else value.get()

    try:
        return back(function(*map(there, arguments), **{key: there(x) for key, x in keywords.items()}))
    except sg.DomainError as error:
        if "cupyx.scipy.sparse does not support" in str(error):
            pytest.skip(str(error))
        raise


def compare(device, text, zero=0, arg=False, tolerance=0.0, **operands):
    """Checks a call against the dense one, which the simulator runs with no compile. Returns its values."""
    function = sg.argcontract if arg else sg.contract
    dense = {name: filled(_own(value), zero) for name, value in operands.items()}
    found = run(function, device, text, **{name: _own(value) for name, value in operands.items()})
    wanted = function(text, device=SIMULATOR, **dense)
    if arg:
        (found, winners), (wanted, wanted_winners) = found, wanted
        assert list(winners) == list(wanted_winners)
        for name in winners:
            is_cupys = device == "cuda" and sparse.issparse(winners[name])
            assert_same(filled(winners[name], -1), wanted_winners[name], np.float64 if is_cupys else np.int64)
    assert_same(filled(found, zero), wanted, getattr(wanted, "dtype", None), tolerance)
    return found


def _own(value):
    return value.copy() if isinstance(value, np.ndarray) else value
