"""The kernels of each kind of walk compile for a GPU."""

import pytest

import semigemm as sg
from semigemm.runtime.bound import Request
from semigemm.runtime.explanation import Explanation
from semigemm.runtime.runs import APART
from tests.cuda.sweeps.test_choice import HOPPER, card, needs_numba_cuda, ptx_of
from tests.recurrences.gallery import GALLERY


@needs_numba_cuda
@pytest.mark.parametrize(
    ("name", "sizes", "samples"),
    [
        ("viterbi_batched", {"states": 32}, None),
        pytest.param("cky_by_width", {"symbols": 32}, 100, marks=pytest.mark.full),
    ],
)
def test_lanes_share_a_search_and_nothing_spills(name, sizes, samples):
    program = sg.compile(GALLERY[name].text, **GALLERY[name].options, device=card(HOPPER))
    arguments = program._arguments(GALLERY[name].operands(64, **sizes))
    call = program._call(arguments, Request(arg=samples is None, samples=samples))
    (walk,) = (row for row in Explanation.of(call, APART).steps if "paths" in row.name and row.sizes[1] > 1)
    ptx = ptx_of(walk.launch, HOPPER)
    assert "shfl.sync" in ptx
    assert ".local" not in ptx
