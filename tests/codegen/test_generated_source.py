"""Generated modules are meant to be read, and a kernel takes just the words that its emitter declares."""

import ast

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda.kernels.module import compiled_source
from semigemm.cuda.simulator.machine import Block
from semigemm.cuda.simulator.warp import OF_A_BLOCK, OF_A_WARP
from tests.paths_cuda import PATHS

PRODUCT = "cost[i,j] := roads[i,k] * tolls[k,j]"
ONES = np.ones((32, 32))


def explained(path, device="cuda"):
    return sg.compile(PRODUCT, device=device, schedule=PATHS.get(path)).explain(roads=ONES, tolls=ONES)


@pytest.mark.parametrize("path", PATHS)
def test_a_kernel_declares_every_word_that_it_reads_and_no_other(path):
    (scheduled,) = explained(path).steps
    known = {*Block(0).names, *OF_A_BLOCK, *OF_A_WARP, "words"}
    for kernel in filter(None, (scheduled.launch.kernel, scheduled.launch.merger)):
        source = compiled_source(kernel.grid.variant)
        assert {key for key, _ in source.words} <= kernel.grid.words.keys()
        module = ast.parse(source.text)
        names = [node for node in ast.walk(module) if isinstance(node, ast.Name)]
        read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        assert read - assigned <= known
        lines = (line for line in module.body[-1].body if isinstance(line, ast.Assign))
        taken = {
            line.targets[0].id for line in lines if ast.unparse(line.value).startswith(("words[", "pointer("))
        }
        assert taken and taken <= read


@pytest.mark.parametrize("path", PATHS)
def test_no_loop_is_unrolled_once(path):
    assert "unrolled(1)" not in explained(path).source


def test_strides_are_named_after_the_arrays():
    source = explained("tiled").source
    assert all(name in source for name in ("roads_STRIDE_K", "tolls_STRIDE_N", "cost_ORIGIN"))
    on_host = sg.compile(PRODUCT, semiring="min_plus").source(roads=ONES, tolls=ONES)
    assert "f[roads_FORM]" in on_host


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_launches_that_differ_only_in_names_are_one_kernel(device):
    def identity(text, semiring="min_plus"):
        operands = dict.fromkeys(("roads", "tolls") if text == PRODUCT else "AB", ONES)
        (scheduled,) = sg.compile(text, device=device, semiring=semiring).explain(**operands).steps
        return scheduled.launch.identity()

    assert identity(PRODUCT) == identity("C[p,q] := A[p,r] * B[r,q]") != identity(PRODUCT, "max_plus")
