"""The simulator catches the mistakes that a kernel on `wgmma` can make."""

from dataclasses import replace

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Wgmma
from semigemm.cuda.backend import CudaBackend
from semigemm.cuda.simulator.clusters import HopperSimulator
from tests.cuda.hopper.test_products import PRODUCT, halves


def product_with(old, new):
    """Whether a product is right, if its kernel has this change."""

    class Mistaken(HopperSimulator):
        def launcher(self, source, geometry):
            assert old in source.text
            return super().launcher(replace(source, text=source.text.replace(old, new)), geometry)

    a, b, device = halves(1, 8, 200), halves(2, 200, 8), CudaBackend("cuda:simulator", Mistaken, True)
    return np.array_equal(sg.contract(PRODUCT, A=a, B=b, device=device, schedule=Wgmma((64, 64), 2)), a @ b)


def test_with_no_mistake():
    assert product_with("lap", "lap")


@pytest.mark.parametrize(
    ("old", "new"),
    [("wait_for_products(0)", "pass"), ("0x4000004002000000", "0x4000002002000000"), ("* 2048", "* 32")],
    ids=["sums read too soon", "descriptor", "step of a transposed side"],
)
def test_mistakes_that_give_a_wrong_answer(old, new):
    assert not product_with(old, new)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("wait_for_products(1)", "wait_for_products(2)", "changed before the product was waited for"),
        ("wait_for_phase(FULL + 8 * stage, lap)", "pass", "changed before|more arrivals|for ever|landed"),
        ("lap ^ 1)\n", "lap)\n", "wait for ever"),
        ("expect_bytes(full, STAGE_BYTES)", "expect_bytes(full, STAGE_BYTES + 16)", "wait for ever"),
        ("begin_products()", "pass", "needs `begin_products`"),
    ],
    ids=["freed too soon", "read too soon", "parity", "bytes", "fence"],
)
def test_mistakes_that_raise(old, new, error):
    with pytest.raises(RuntimeError, match=error):
        product_with(old, new)
