"""All-pairs shortest distances over the Minnesota road network, checked against SciPy."""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
from pygsp.graphs import Minnesota
from scipy.sparse import csgraph

import semigemm as sg

EARTH_RADIUS_KM = 6371.0


def road_lengths() -> np.ndarray:
    """The great-circle length in km of the road between each two junctions; inf where there is none."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # SciPy's, about PyGSP's code
        graph = Minnesota()
    start, end = graph.W.nonzero()
    longitude, latitude = np.radians(graph.coords.T)
    north = np.sin((latitude[end] - latitude[start]) / 2)
    east = np.sin((longitude[end] - longitude[start]) / 2)
    haversine = north**2 + np.cos(latitude[start]) * np.cos(latitude[end]) * east**2

    lengths = np.full(graph.W.shape, np.inf)
    lengths[start, end] = 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine))
    return lengths


def timed(label: str, solve: Callable[[], np.ndarray]) -> np.ndarray:
    start = time.perf_counter()
    distances = solve()
    print(f"{label:62}{time.perf_counter() - start:8.3f} s", flush=True)
    return distances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help='"cpu" (the default), "cuda" or "cuda:1"')
    device = parser.parse_args().device

    lengths = road_lengths()
    print(f"Minnesota: {len(lengths)} junctions, {np.isfinite(lengths).sum() // 2} roads")

    def closure() -> np.ndarray:
        return sg.closure(lengths, semiring="min_plus", device=device)

    timed(f"semigemm on {device}, first call (compiles or loads kernels)", closure)
    distances = timed(f"semigemm on {device}, min-plus closure", closure)

    graph = csgraph.csgraph_from_dense(lengths, null_value=np.inf)  # some roads have length 0
    expected = timed("SciPy, Floyd-Warshall", lambda: csgraph.floyd_warshall(graph))
    timed("SciPy, Dijkstra (less work, on a graph this sparse)", lambda: csgraph.dijkstra(graph))

    np.testing.assert_allclose(distances, expected, rtol=1e-12)
    print(f"All {distances.size:,} distances agree with SciPy's. The longest is {distances.max():.1f} km.")


if __name__ == "__main__":
    main()
