"""Compares semigemm's values, gradients and derivations with those of a `Generated` recurrence."""

import math

import numpy as np

import semigemm as sg
from tests import oracle
from tests.devices import assert_same
from tests.recurrences.model.traced import Traced, plain


def check_values(case, on, **options):
    """Each result is the model's. Integers may instead be refused, if some cell does not fit their dtype."""
    try:
        found = on.contract(case.text, **case.operands, **case.options, **options)
    except OverflowError:
        assert case.may_overflow(), case
        return
    results = case.tables.results
    for name, array in zip(results, found if len(results) > 1 else [found], strict=True):
        _check_result(case, name, array)


def _check_result(case, name, found):
    dtype = np.asarray(found[0] if isinstance(found, tuple) else found).dtype
    assert dtype == case.dtype or (case.dtype.kind in "iu" and dtype.kind in "iu") or _is_weak(case), case
    expected = oracle.to_arrays(case.algebra, case.tables.array(name), "f8" if dtype.kind == "f" else dtype)
    if case.smooth or case.semiring == "log":
        tolerance = 1e-5 if dtype == np.float32 else 1e-10
        np.testing.assert_allclose(found, expected, 0, tolerance * (1 + case.largest), err_msg=repr(case))
        assert np.shape(found) == expected.shape, case
    else:
        try:
            assert_same(found, expected)
        except AssertionError as error:
            error.add_note(f"in {name} {case}")
            raise


def _is_weak(case):
    """Whether some array is made of literals and indices alone, so that no operand gives it a dtype."""
    typed = {name for name in case.operands if name.startswith("W")}
    for piece in case.tables.pieces * 3:
        if any(read.name in typed for read in piece.reads):
            typed.add(piece.name)
    return any(piece.name not in typed for piece in case.tables.pieces)


def _outputs(case):
    """Each position of a smooth case's result, with its traced number."""
    (name,) = case.tables.results
    for at in np.ndindex(case.tables.shapes[name]):
        number = case.tables.cells[name, at]
        yield at, number if isinstance(number, Traced) and math.isfinite(plain(number)) else Traced(0)


def check_gradients(case, on, **options):
    """The gradients of a smooth case's sum are the model's. An output that is infinite adds nothing."""
    names = [name for name, operand in case.operands.items() if operand.dtype.kind == "f"]
    expected = {name: np.zeros(case.operands[name].shape) for name in names}
    for _, number in _outputs(case):
        for (name, at), slope in number.slopes.items():
            expected[name][at] += slope

    def grad(device, **operands):
        return sg.compile(case.text, device=device, **case.options, **options).grad(*names, **operands)

    value, gradients = on.call(grad, **case.operands)
    _check_result(case, case.tables.results[0], value)
    for name in names:
        scale = 1 + np.abs(expected[name]).max(initial=0)
        np.testing.assert_allclose(gradients[name], expected[name], 0, 1e-9 * scale, err_msg=f"{name} {case}")


def check_arg(case, on, **options):
    """For a smooth case whose plus picks, each derivation has the model's cells, none before one it needs."""
    value, indices = on.argcontract(case.text, **case.operands, **case.options, **options)
    _check_result(case, case.tables.results[0], value)
    for at, number in _outputs(case):
        for name in case.tables.recurrent:
            rows = [tuple(row) for row in indices[name][at].tolist()]
            path = [(name, row) for row in rows if row[0] >= 0]
            assert all(set(row) == {-1} for row in rows[len(path) :]), case
            assert set(path) == {cell for cell in number.cells if cell[0] == name}, f"{name} at {at} {case}"
            for place, cell in enumerate(path):
                assert not case.tables.needs[cell] & (set(path[place:]) - set(path[:place])), case
