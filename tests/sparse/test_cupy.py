"""The adapter for CuPy's matrices, with NumPy and SciPy standing in for CuPy."""

import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from semigemm.cpu.rows.patterns import PATTERNS
from semigemm.runtime.options import Options
from semigemm.runtime.sparse.scipy import CuPy
from semigemm.runtime.sparse.structure import Structure
from tests.devices import assert_same
from tests.sparse.matrices import SIMULATOR


@pytest.fixture
def cupy(monkeypatch):
    """Every array is on device 0, which is the current one until a test changes `current.id`."""

    class OnDevice(np.ndarray):
        device = SimpleNamespace(id=0)

    def csr_matrix(*arguments, **keywords):
        made = sparse.csr_matrix(*arguments, **keywords)
        if made.dtype.char not in "?fdFD":
            raise ValueError("CuPy has no such matrices")
        made.data = made.data.view(OnDevice)
        return made

    module = SimpleNamespace(asarray=np.asarray, current=SimpleNamespace(id=0))
    module.cuda = SimpleNamespace(Device=lambda: module.current)
    module.sparse = SimpleNamespace(spmatrix=sparse.spmatrix, csr_matrix=csr_matrix)
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", module.sparse)
    monkeypatch.setattr(CuPy, "patterns", PATTERNS)
    return module


def test_an_untidy_matrix_is_taken_apart_and_a_result_is_built(cupy):
    given = cupy.sparse.csr_matrix(([1.0, 2.0, 4.0, 8.0], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    structure = Structure(Options(), may_defer=False)
    pattern, values = structure.add(CuPy(given, "A"))
    assert_same(structure.built(pattern, -values).toarray(), [[-2, 0, -5], [0, -8, 0]])
    assert given.indices.tolist() == [2, 0, 2, 1]
    with pytest.raises(sg.DomainError, match=r"matrix of int64, which cupyx\.scipy\.sparse does not support"):
        structure.built(pattern, np.arange(3))


def test_sparse_winners_are_floats(cupy):
    """The first winner is a stored 0, and the second row has no entry."""
    a = cupy.sparse.csr_matrix([[1.0, 2.0, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 4.0]])
    cupy.sparse.issparse = sparse.issparse
    with mock.patch.object(sparse, "issparse", return_value=False):  # so that the matrix passes for CuPy's
        _, winners = sg.argeinsum("ij,jk->ik", a, a, semiring="max_plus", device=SIMULATOR)
    assert winners["j"].indices.tolist() == [0, 1, 2]
    assert_same(winners["j"].data, [0, 0, 2], np.float64)


def test_a_matrix_on_another_device_is_refused(cupy):
    cupy.current.id = 1
    with pytest.raises(sg.DeviceError, match="A is on cuda:0, but CuPy's current device is cuda:1"):
        CuPy(cupy.sparse.csr_matrix(np.eye(2)), "A")
