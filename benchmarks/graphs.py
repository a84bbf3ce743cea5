"""The sparse matrices that the benchmarks of both back ends share."""

from typing import Any

import numpy as np
from scipy import sparse

BY_VECTOR, BY_COLUMNS = "y[i] := A[i,j] * x[j]", "y[i,c] := A[i,j] * x[j,c]"


def random_graph(vertices: int, degree: int, skewed: bool = False, dtype: str = "float32") -> Any:
    """Edges with random ends, and weights from 1 to 10. If `skewed`, 1% of the rows hold 32% of them."""
    random, edges = np.random.default_rng(0), vertices * degree
    ranks = (vertices * random.random(edges) ** (4 if skewed else 1)).astype(np.int32)
    ends = random.permutation(vertices).astype(np.int32)[ranks], random.integers(0, vertices, edges, np.int32)
    return sparse.csr_array((random.uniform(1, 10, edges).astype(dtype), ends), shape=(vertices, vertices))


def grid(side: int) -> Any:
    """A square grid, with a weight from 1 to 10 for each direction of each edge."""
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    graph = sparse.csr_array(sparse.kronsum(line, line))
    graph.data = np.random.default_rng(0).uniform(1, 10, graph.nnz)
    return graph


def max_plus_rows(graph: Any, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, the longest among them, and their max-plus products with x."""
    rows = np.append(np.linspace(0, graph.shape[0] - 1, 16, dtype=int), np.diff(graph.indptr).argmax())
    each = (graph[[row]] for row in rows)
    return rows, np.array([(row.data + x[row.indices].T).max(-1, initial=-np.inf) for row in each])
