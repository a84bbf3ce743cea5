"""Sparse matrices on one thread, beside SciPy and python-graphblas."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.sparse import csgraph

import semigemm as sg
from benchmarks.cpu_common import normal, threads
from benchmarks.graphs import BY_COLUMNS, BY_VECTOR, grid, max_plus_rows, random_graph
from benchmarks.harness import Call, Case, Target


def graphblas(work: Callable[..., Any], *operands: Any) -> Call:
    """A peer that gives `work` the package and its own copies of the operands, which the first call makes."""

    @cache
    def copies() -> list[Any]:
        import graphblas as gb

        gb.ss.config["nthreads"] = 1
        dense = {1: gb.Vector.from_dense, 2: gb.Matrix.from_dense}
        return [
            gb,
            *(
                dense[x.ndim](x) if isinstance(x, np.ndarray) else gb.io.from_scipy_sparse(x)
                for x in operands
            ),
        ]

    return lambda: work(*copies()).new().wait()


def min_plus(gb: Any, a: Any, b: Any) -> Any:
    """The same work as max-plus, for which the wheel has only a generic kernel, a few times slower."""
    return gb.semiring.min_plus(a @ b)


def by_dense(columns: int, skewed: bool) -> Case:
    graph, (x,) = (
        random_graph(10**6, 16, skewed),
        normal("float32", (10**6, columns) if columns > 1 else (10**6,)),
    )
    rows, wanted = max_plus_rows(graph, x)
    return Case(
        partial(sg.compile(BY_COLUMNS if columns > 1 else BY_VECTOR, semiring="max_plus"), A=graph, x=x),
        lambda result: np.array_equal(result[rows], wanted),
        operations=2 * graph.nnz * columns,
        peers={"SciPy, plus-times": lambda: graph @ x, "GraphBLAS": graphblas(min_plus, graph, x)},
        targets=[Target(1, of="SciPy, plus-times")],
        context=threads,
    )


def transposed() -> Case:
    graph, (x,) = random_graph(10**6, 16), normal("float32", (10**6,))
    rows, wanted = max_plus_rows(graph.T.tocsr(), x)
    return Case(
        partial(sg.compile(BY_VECTOR, semiring="max_plus"), A=graph.T, x=x),
        lambda result: np.array_equal(result[rows], wanted),
        operations=2 * graph.nnz,
        peers={
            "SciPy, plus-times": lambda: x @ graph,
            "GraphBLAS": graphblas(lambda gb, a, b: min_plus(gb, a.T, b), graph, x),
        },
        context=threads,
    )


def by_sparse() -> Case:
    graph = random_graph(200_000, 8)
    first = graph[[0]]
    wanted = np.full(graph.shape[1], -np.inf, np.float32)
    for middle, weight in zip(first.indices, first.data, strict=True):
        np.maximum.at(wanted, graph[[middle]].indices, weight + graph[[middle]].data)
    return Case(
        partial(sg.matmul, graph, graph, semiring="max_plus"),
        lambda result: np.array_equal(result[[0]].data, wanted[wanted > -np.inf]),
        peers={"SciPy, plus-times": lambda: graph @ graph, "GraphBLAS": graphblas(min_plus, graph, graph)},
        targets=[Target(0.8, of="SciPy, plus-times")],
        context=threads,
        note="the peers leave their rows unsorted",
    )


def triangles() -> Case:
    graph = random_graph(200_000, 8, dtype="float64")

    def masked(gb: Any, a: Any, turned: Any) -> Any:
        return ((a @ a).new(mask=turned.S) * turned).new().reduce_scalar()

    def unmasked() -> float:
        return (graph @ graph).multiply(graph.T).sum()

    return Case(
        partial(sg.einsum, "ij,jk,ki", graph, graph, graph),
        lambda result: np.isclose(result, unmasked()),
        peers={"SciPy": unmasked, "GraphBLAS": graphblas(masked, graph, graph.T.tocsr())},
        context=threads,
    )


def paths(build: Callable[[], Any], count: int, least: float) -> Case:
    graph = build()
    dijkstra = partial(csgraph.dijkstra, graph, indices=range(count))

    def bellman_ford(gb: Any, edges: Any) -> Any:
        """Each round starts from the vertices that the last one improved."""
        best = gb.Matrix.from_coo(range(count), range(count), 0.0, nrows=count, ncols=edges.ncols)
        frontier = best.dup()
        while frontier.nvals:
            frontier = gb.semiring.min_plus(frontier @ edges).new()
            frontier = frontier.dup(mask=~gb.binary.ge(frontier & best).new().V)
            best(gb.binary.min) << frontier
        return best.reduce_scalar()

    return Case(
        partial(sg.closure, graph, range(count), semiring="min_plus"),
        lambda result: np.array_equal(result, dijkstra()),
        peers={"SciPy, Dijkstra": dijkstra, "GraphBLAS, Bellman-Ford": graphblas(bellman_ford, graph)},
        targets=[Target(least, of="SciPy, Dijkstra")],
        context=threads,
    )


ROWS = {
    **{
        f"max-plus by {name}, {'skewed' if skewed else 'uniform'} rows": partial(by_dense, columns, skewed)
        for name, columns in (("a vector", 1), ("64 columns", 64))
        for skewed in (False, True)
    },
    "max-plus by a vector, transposed": transposed,
    "max-plus, sparse by sparse": by_sparse,
    "the weight of all triangles": triangles,
    "paths from 1 source, 400 × 400 grid": partial(paths, partial(grid, 400), 1, 0.5),
    "paths from 32 sources, 200,000 vertices": partial(
        paths, partial(random_graph, 200_000, 8, dtype="float64"), 32, 2
    ),
}
