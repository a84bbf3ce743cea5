"""Exact integers of any size, for `dtype=object`: the network is contracted modulo many primes at once.

The primes lie along one more axis of every table, so one kernel serves them all. Residues are held in
float64, with primes so small that no step's sum can pass 2**53. The Chinese remainder theorem then rebuilds
the integers.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import ceil, inf, isqrt, log2, prod
from typing import Any

import numpy as np

from semigemm.backends import backend_for
from semigemm.errors import DomainError, SemiringError
from semigemm.networks import moving, tables
from semigemm.networks.fitting import Question
from semigemm.networks.solver import Network, Solver, solver_for
from semigemm.networks.tables import NUMBERS, Table
from semigemm.runtime.libraries import library_of
from semigemm.runtime.libraries.base import Signature
from semigemm.runtime.libraries.numpy import NUMPY, as_array
from semigemm.runtime.options import Options
from semigemm.runtime.placement import backend_of, common_device
from semigemm.scalar import dtypes
from semigemm.semiring.catalogue import DEFAULT, counts_optima
from semigemm.semiring.definition import Semiring, pack

Answer = Callable[[Solver, Sequence[Table]], list[Table]]

_LARGEST_PRIME = 1 << 24
_MOST_BYTES = 1 << 24  # of all the tables, for the primes that are taken at once


def exactly(
    network: Network, question: Question, options: Options, answer: Answer
) -> tuple[Solver, list[Any]]:
    """What `answer` gives, in Python's integers. Of a counting semiring, it is the counts that are exact."""
    solver, operands = exact_solver(network, question, options)
    integers = [tables.fields_of(table)[-1] for table in operands]
    bits = _most_bits(solver, integers)

    # As many primes at once as fit the memory, and equally many each time, so that they share their plans.
    terms = (
        max(step.form.terms for step in solver.tree.steps)
        if question is Question.MARGINALS
        else _longest_sum(solver)
    )
    primes = _primes(2 * isqrt(2**52 // max(terms * (solver.steps.coefficients or 1), 1)) - 2, bits)
    room = min(_MOST_BYTES, inf if options.memory_limit is None else options.memory_limit / 2)
    turns = ceil(
        len(primes) / max(room // max(solver.fitted.memory + 8 * sum(x.size for x in integers), 1), 1)
    )
    found = []
    for own in np.array_split(primes, turns):
        modular = copy.copy(solver)
        limit = options.memory_limit if len(own) > 1 else solver.steps.options.memory_limit
        moduli = own.astype(float)
        modular.use(
            replace(
                solver.steps,
                primes=moving.made_resident([moduli], solver.options)[0] if solver.is_resident else moduli,
                options=replace(solver.steps.options, memory_limit=limit),
            )
        )
        found.append(answer(modular, _once_each(operands, lambda table: _residues(table, own))))  # noqa: B023
    rebuilt = _rebuilder(primes.tolist())
    return solver, [_joined(solver, parts, rebuilt) for parts in zip(*found, strict=True)]


def exact_solver(network: Network, question: Question, options: Options) -> tuple[Solver, list[Table]]:
    """The solver for one prime, and the operands on the host with their exact fields as integers."""
    semiring = options.semiring or DEFAULT
    if not (semiring.traits.is_plus_times or counts_optima(semiring)):
        message = "dtype=object gives exact sums of products, polynomials and counts of optima"
        raise SemiringError(f"{message}, and does not work over {semiring.name}")
    given, options = brought_to_host(network.operands, options)
    places = {id(operand): at for at, operand in enumerate(given)}
    operands = _once_each(given, lambda x: _with_integers(x, f"operand {places[id(x)]}", semiring))
    stand_ins = _once_each(operands, lambda table: _with_last(table, lambda x: np.broadcast_to(0.0, x.shape)))
    solver, _ = solver_for(network._replace(operands=stand_ins), question, replace(options, dtype=None))
    return solver, operands


def brought_to_host(operands: Sequence[Any], options: Options) -> tuple[list[Any], Options]:
    """The operands with a GPU's arrays copied to the host, and options that contract them on that GPU.

    Python's integers bound the result and give the residues, and only the host has those.
    """
    signatures: dict[str, Signature] = {}
    places = {id(operand): at for at, operand in enumerate(operands)}

    def brought(name: str, field: Any) -> Any:
        if library_of(field) is NUMPY or tables.is_sparse(field):
            return field
        signature = library_of(field).view(field, name)[0]
        if signature.dtype == "bfloat16":  # which NumPy may lack
            raise DomainError(f"dtype=object asks for integers, but {name} is in bfloat16")
        if not signature.device.startswith("cuda"):
            return field
        signatures[name] = signature
        return moving.on_host(field, options)

    found = _once_each(operands, lambda x: tables.each(partial(brought, f"operand {places[id(x)]}"), x))
    if signatures:
        options = replace(options, device=backend_of(common_device(signatures), options, backend_for).name)
    return found, options


def _once_each(operands: Sequence[Any], function: Callable[[Any], Any]) -> list[Any]:
    """The function of each operand. A network often has one array in many places."""
    results = {key: function(operand) for key, operand in {id(x): x for x in operands}.items()}
    return [results[id(operand)] for operand in operands]


def _with_last(table: Table, function: Callable[[np.ndarray], np.ndarray]) -> Table:
    return (*table[:-1], function(table[-1])) if isinstance(table, tuple) else function(table)


def _with_integers(operand: Any, name: str, semiring: Semiring) -> Table:
    """The operand on the host. Under a counting semiring, a plain value but the zero is counted once."""
    if not semiring.fields:
        return integers_of(operand, name)
    values, *counts = operand if isinstance(operand, tuple) else (operand,)
    values = _on_host(values, name)
    values = np.array(values.tolist()) if values.dtype == object else values
    if not isinstance(operand, tuple):
        zero = semiring.zero.values
        is_limit = values.dtype.kind == "i" or (values.dtype.kind == "u" and zero > 0)
        counts = [values != (dtypes.limits(values.dtype.name)[zero > 0] if is_limit else zero)]
    return values, *(integers_of(field, name) for field in counts)


def _on_host(given: Any, name: str) -> np.ndarray:
    if isinstance(given, list | tuple):
        as_array(given, name)  # which refuses ragged lists and masked elements
    if isinstance(given, list | tuple | int):  # NumPy would round a large integer beside a negative one
        return np.array(given, object)
    if type(given) is np.ndarray or isinstance(
        array := tables.adopted(given, name, None), (np.ndarray, *NUMBERS)
    ):
        return np.asarray(given)
    if tables.is_traced(array):
        advice = "call it outside the traced function"
        raise DomainError(f"dtype=object works on Python's integers, and {name} has none: {advice}")
    return np.asarray(array.detach() if hasattr(array, "detach") else array)


def integers_of(operand: Any, name: str) -> np.ndarray:
    """An array in int64, or else as Python's integers."""
    array = _on_host(operand, name)
    if array.dtype.kind in "bi":
        return array.astype(np.int64, copy=False)
    given = array.ravel().tolist()
    try:
        whole = [int(x) for x in given]
    except (TypeError, ValueError, OverflowError):
        whole = []
    if whole != given or array.dtype.kind in "mM":
        raise DomainError(f"dtype=object asks for integers, but {name} has a value that is not one")
    fits = all(abs(x) < 2**63 for x in whole)
    return np.array(whole, np.int64 if fits else object).reshape(array.shape)


def _most_bits(solver: Solver, integers: Sequence[np.ndarray]) -> float:
    """Enough for any result and its sign: the number of terms, times the largest that a term can be."""

    def bits(array: np.ndarray) -> float:
        largest = max(int(array.max(initial=1)), -int(array.min(initial=0)))
        if not solver.steps.coefficients:
            return log2(largest)
        return log2(largest * int(np.max(np.count_nonzero(array, axis=-1), initial=1)))

    return sum(_once_each(integers, bits)) + sum(log2(max(n, 1)) for n in solver.model.extents) + 2


def _longest_sum(solver: Solver) -> int:
    return max(prod(solver.tree.extents[label] for label in step.reduced) for step in solver.tree.steps)


@lru_cache(maxsize=64)
def _primes(limit: int, bits: float) -> np.ndarray:
    """The largest primes below the limit whose product has this many bits."""
    limit = max(min(limit, _LARGEST_PRIME), 0)
    low = max(limit - 4 * int(bits) - 1024, 3)  # a stretch of n numbers has primes of about 1.44 n bits
    is_prime = np.ones(max(limit - low, 0), bool)
    for factor in range(2, isqrt(limit) + 1):
        is_prime[max(factor * factor - low, -low % factor) :: factor] = False
    primes = low + is_prime.nonzero()[0][::-1]
    count = np.searchsorted(np.log2(primes).cumsum(), bits) + 1
    if count > len(primes):
        raise DomainError(
            f"dtype=object has too few primes for sums this long and results of {bits:,.0f} bits"
        )
    return primes[:count]


def _residues(table: Table, primes: np.ndarray) -> Table:
    *values, integers = tables.fields_of(table)
    residues = (integers[..., None] % primes.astype(integers.dtype)).astype(float)
    residues -= primes * (2 * residues > primes)
    return (np.repeat(values[0][..., None], len(primes), axis=-1), residues) if values else residues


def _rebuilder(primes: list[int]) -> Callable[[np.ndarray], Any]:
    """What gives the integers of least magnitude that have these residues along their last axis."""
    modulus = prod(primes)
    basis = np.array([modulus // p * pow(modulus // p % p, -1, p) for p in primes], object)
    return lambda residues: (
        (residues.astype(np.int64).astype(object) @ basis + modulus // 2) % modulus - modulus // 2
    )


def _joined(solver: Solver, parts: Sequence[Table], rebuilt: Callable[[np.ndarray], Any]) -> Any:
    """One result, from its residues in each turn."""
    integers = rebuilt(np.concatenate([tables.fields_of(part)[-1] for part in parts], axis=-1))
    if not isinstance(parts[0], tuple):
        return integers
    return pack(solver.dtypes.semiring.fields, [parts[0][0][..., 0].copy()[()], integers])
