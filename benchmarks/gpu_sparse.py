"""Sparse matrices on a GPU, beside cuSPARSE's plus-times through PyTorch."""

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csgraph

import semigemm as sg
from benchmarks.graphs import BY_COLUMNS, BY_VECTOR, grid, max_plus_rows, random_graph
from benchmarks.harness import Case, Target


def as_tensor(graph: Any, device: str) -> torch.Tensor:
    return torch.sparse_csr_tensor(graph.indptr, graph.indices, graph.data, graph.shape, device=device)


def by_dense(columns: int, skewed: bool, check: bool, vertices: int = 10**6, device: str = "cuda") -> Case:
    """The targets are times for the default call, which looks at the pattern, as cuSPARSE does not."""
    graph = random_graph(vertices, 16, skewed)
    a, x = (
        as_tensor(graph, device),
        torch.randn((vertices, columns) if columns > 1 else vertices, device=device),
    )
    rows, wanted = max_plus_rows(graph, x.cpu().numpy())
    program = sg.compile(BY_COLUMNS if columns > 1 else BY_VECTOR, semiring="max_plus", check=check)
    operations, seconds = 2 * graph.nnz * columns, 2.2e-3 if columns > 1 else 0.2e-3
    return Case(
        partial(program, A=a, x=x),
        lambda result: np.array_equal(result.cpu().numpy()[rows], wanted),
        operations=operations,
        peers={"cuSPARSE, plus-times": lambda: a @ x},
        targets=[Target(operations / seconds / 1e12)] if check else [],
    )


def gradient(vertices: int = 10**6, device: str = "cuda") -> Case:
    graph = random_graph(vertices, 16)
    a, x = as_tensor(graph, device), torch.randn(vertices, 64, device=device)
    return Case(
        partial(sg.compile(BY_COLUMNS).grad, "x", A=a, x=x),
        lambda result: np.allclose(result[1]["x"].cpu().numpy().T, graph.sum(0), rtol=1e-4),
    )


def by_sparse(vertices: int = 200_000, device: str = "cuda") -> Case:
    graph = random_graph(vertices, 8)
    a, wanted = as_tensor(graph, device), (graph @ graph).sorted_indices()
    return Case(
        partial(sg.matmul, a, a),
        lambda result: np.allclose(result.values().cpu().numpy(), wanted.data),
        peers={"cuSPARSE": lambda: a @ a},
    )


def paths(side: int = 1000, device: str = "cuda") -> Case:
    graph = grid(side)
    dijkstra = partial(csgraph.dijkstra, graph, indices=[0])
    return Case(
        partial(sg.closure, as_tensor(graph, device), [0], semiring="min_plus"),
        lambda result: np.array_equal(result.cpu().numpy(), dijkstra()),
        peers={"SciPy, on the CPU": dijkstra},
        wall_clock=True,
    )


ROWS = {
    **{
        f"max-plus by {name}, {'skewed' if skewed else 'uniform'}, check={check}": partial(
            by_dense, columns, skewed, check
        )
        for name, columns in (("a vector", 1), ("64 columns", 64))
        for skewed in (False, True)
        for check in (True, False)
    },
    "plus-times by 64 columns, with the gradient": gradient,
    "plus-times, sparse by sparse": by_sparse,
    "paths from 1 source, 1000 × 1000 grid": paths,
}
