"""Nested reductions on scikit-learn's digits, against scikit-learn, SciPy and PyTorch.

The pixels are whole numbers up to 16, so squared distances are exact in float32, and some of them tie.
"""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, directed_hausdorff
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.neighbors import KernelDensity, NearestNeighbors

from semigemm.cuda import Nested
from tests.devices import assert_same
from tests.nested import SQUARES, fused_steps

DIGITS = load_digits().data.astype(np.float32)
EVEN, ODD = DIGITS[::2], DIGITS[1::2]


@pytest.fixture
def fused(on):
    schedule = Nested((64, 128, 64)) if on.device == "cuda" else None  # which may run so few rows in blocks

    def run(text, call=on.contract, **operands):
        assert fused_steps(text, operands, device=on.device, schedule=schedule)
        return call(text, **operands, schedule=schedule)

    return run


def test_ten_nearest(fused, on):
    text = SQUARES + "(min 10) d[i,r] := D[i,j] |> sqrt"
    distances, winners = fused(text, on.argcontract, X=EVEN, Y=ODD)
    assert_same(distances, NearestNeighbors(n_neighbors=10).fit(ODD).kneighbors(EVEN)[0], tolerance=1e-6)
    assert_same(winners["j"], cdist(EVEN, ODD).argsort(1, kind="stable")[:, :10])


@pytest.mark.full
def test_k_means(fused, on):
    points = DIGITS + np.random.default_rng(0).random(DIGITS.shape) / 100  # so that no two centres tie
    centres = points[:200]
    expected = KMeans(200, init=centres, n_init=1, max_iter=3, tol=0).fit(points)
    for _ in range(3):
        labels = fused(SQUARES + "(argmin) label[i] := D[i,j]", X=points, Y=centres)
        centres = on.contract("S[L[i],k] := X[i,k]", L=labels, X=points) / np.bincount(labels)[:, None]
    assert_same(centres, expected.cluster_centers_, tolerance=1e-9)


def test_kernel_density(fused):
    found = fused(SQUARES + "(logsumexp) p[i] := -D[i,j] / 50", X=EVEN, Y=ODD)
    assert_same(found, logsumexp(-cdist(EVEN, ODD, "sqeuclidean") / 50, 1), tolerance=1e-5)
    densities = KernelDensity(bandwidth=5, leaf_size=len(ODD)).fit(ODD).score_samples(EVEN)
    assert_same(found - np.log(len(ODD)) - 32 * np.log(50 * np.pi), densities, tolerance=1e-5)


@pytest.mark.full
def test_hausdorff_distance(fused):
    found = fused(SQUARES + "(min) d[i] := D[i,j]; (max) h := d[i] |> sqrt", X=EVEN, Y=ODD)
    assert_same(found, directed_hausdorff(EVEN, ODD)[0], tolerance=1e-6)


@pytest.mark.full
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention(fused, is_causal):
    limit = "(j in 0:i+1)" if is_causal else ""
    text = f"""S[i,j] := q[i,c] * k[j,c] |> _ / 8; (logsumexp) Z[i] := S[i,j] {limit}
               o[i,e] := exp(S[i,j] - Z[i]) * v[j,e] {limit}"""
    q, k, v = DIGITS / 16, DIGITS[::-1] / 16, DIGITS
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(torch.tensor(x[None].copy()) for x in (q, k, v)), is_causal=is_causal
    )
    assert_same(fused(text, q=q, k=k, v=v), expected[0].numpy(), tolerance=1e-4)
