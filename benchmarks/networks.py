"""The networks that the CPU's and the GPU's suites share.

Real models are read from the folder that the environment variable `UAI_MODELS` names, if it is set. Each is a
file `NAME.uai` in the format of the UAI inference competitions, with `NAME.uai.evid` and `NAME.uai.MAR`.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import networkx
import numpy as np

MODELS = sorted(Path(os.environ["UAI_MODELS"]).glob("*.uai")) if "UAI_MODELS" in os.environ else []
HARD_CORE = np.array([[1, 1], [1, 0]])
INDEPENDENT_SETS = 47476114560086423908430  # of `cubic_graph`


def cubic_graph(vertex: Any, edge: Any, batch: tuple[str, ...] = ()) -> list[Any]:
    """A table on each vertex and on each edge of a random 3-regular graph of 120 vertices."""
    graph = networkx.random_regular_graph(3, 120, seed=1)
    vertices = (x for v in graph for x in (vertex, [*batch, v]))
    return [*vertices, *(x for pair in graph.edges for x in (edge, list(pair)))]


def spin_glass(n: int) -> list[Any]:
    """The log weights of an n × n lattice with random couplings and fields."""
    random, lattice, spins = np.random.default_rng(0), networkx.grid_2d_graph(n, n), np.array([1.0, -1.0])
    fields = (x for site in lattice for x in (random.normal() * spins, [site]))
    bonds = (x for pair in lattice.edges for x in (random.normal() * np.outer(spins, spins), list(pair)))
    return [*fields, *bonds]


def log_weights(path: Path) -> list[Any]:
    """A model with its evidence, as einsum's arguments over the log semiring."""
    words = _words(path)
    sizes = [int(next(words)) for _ in range(int(next(words)))]
    scopes = [[int(next(words)) for _ in range(int(next(words)))] for _ in range(int(next(words)))]
    tables = [_numbers(words).reshape([sizes[label] for label in scope]) for scope in scopes]
    evidence = [int(word) for word in Path(f"{path}.evid").read_text().split()[1:]]
    for label, value in zip(evidence[::2], evidence[1::2], strict=True):
        tables.append(np.eye(sizes[label])[value])
        scopes.append([label])
    with np.errstate(divide="ignore"):
        return [x for table, scope in zip(tables, scopes, strict=True) for x in (np.log(table), scope)]


def published_marginals(path: Path) -> list[np.ndarray]:
    words = _words(Path(f"{path}.MAR"))
    return [_numbers(words) for _ in range(int(next(words)))]


def values_of(network: list[Any], assignments: dict[Any, Any]) -> np.ndarray:
    """The sum of the tables' entries at each assignment."""
    pairs = zip(network[::2], network[1::2], strict=True)
    return sum(table[tuple(assignments[label] for label in scope)] for table, scope in pairs)


def _words(path: Path) -> Iterator[str]:
    """All but the file's heading."""
    return iter(path.read_text().split()[1:])


def _numbers(words: Iterator[str]) -> np.ndarray:
    return np.array([float(next(words)) for _ in range(int(next(words)))])
