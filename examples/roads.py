"""Shortest distances on Minnesota's roads, from a few junctions and from all, checked against SciPy."""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
from pygsp.graphs import Minnesota
from scipy.sparse import csgraph, csr_array

import semigemm as sg

EARTH_RADIUS_KM = 6371.0
SOURCES = 10


def road_lengths() -> csr_array:
    """The great-circle length in km of the road between each two junctions that have one."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # SciPy's, about PyGSP's code
        graph = Minnesota()
    start, end = graph.W.nonzero()
    longitude, latitude = np.radians(graph.coords.T)
    north = np.sin((latitude[end] - latitude[start]) / 2)
    east = np.sin((longitude[end] - longitude[start]) / 2)
    haversine = north**2 + np.cos(latitude[start]) * np.cos(latitude[end]) * east**2

    lengths = 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine))
    return csr_array((lengths, (start, end)), shape=graph.W.shape)  # some are 0, and are still roads


def timed(label: str, solve: Callable[[], np.ndarray]) -> np.ndarray:
    start = time.perf_counter()
    distances = solve()
    print(f"{label:62}{time.perf_counter() - start:8.4f} s", flush=True)
    return distances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help='"cpu" (the default), "cuda" or "cuda:1"')
    device = parser.parse_args().device

    graph = road_lengths()
    print(f"Minnesota: {graph.shape[0]} junctions, {graph.nnz // 2} roads")

    # 1. From a few junctions, along the roads of the sparse matrix.
    sources = np.linspace(0, graph.shape[0] - 1, SOURCES, dtype=int)

    def routes() -> np.ndarray:
        return sg.closure(graph, sources=sources, semiring="min_plus", device=device)

    timed(f"semigemm on {device}, first call (compiles or loads kernels)", routes)
    rows = timed(f"semigemm on {device}, from {SOURCES} junctions", routes)
    expected = timed("SciPy, Dijkstra from the same", lambda: csgraph.dijkstra(graph, indices=sources))
    np.testing.assert_allclose(rows, expected, rtol=1e-12)

    # 2. Between all pairs, as the closure of the dense matrix.
    lengths = csgraph.csgraph_to_dense(graph, null_value=np.inf)

    def closure() -> np.ndarray:
        return sg.closure(lengths, semiring="min_plus", device=device)

    timed(f"semigemm on {device}, first call (compiles or loads kernels)", closure)
    distances = timed(f"semigemm on {device}, min-plus closure", closure)

    expected = timed("SciPy, Floyd-Warshall", lambda: csgraph.floyd_warshall(graph))
    timed("SciPy, Dijkstra (less work, on a graph this sparse)", lambda: csgraph.dijkstra(graph))

    np.testing.assert_allclose(distances, expected, rtol=1e-12)
    print(f"All {distances.size:,} distances agree with SciPy's. The longest is {distances.max():.1f} km.")


if __name__ == "__main__":
    main()
