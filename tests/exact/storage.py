"""What a dtype's numbers stand for, which numbers it can hold, and which dtype a result has."""

import numpy as np

from tests.exact.reductions import to_float
from tests.exact.terms import COMPARISONS, is_infinite, is_padded, nodes_in
from tests.oracle import inf


def limits(dtype):
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def fields(value):
    return value if isinstance(value, tuple) else (value,)


def infinities(reduction, dtype, field=0):
    """Maps each infinity that an integer dtype has under this reduction to the limit that stands for it."""
    zero, one = fields(reduction.algebra.zero)[field], fields(reduction.algebra.one)[field]
    if dtype.kind not in "iu" or not is_infinite(zero) or reduction.name == "(logsumexp)":
        return {}
    low, high = limits(dtype)
    if dtype.kind == "i":
        return {end: limit for end, limit in [(-inf, low), (inf, high)] if end in (zero, one)}
    return {inf: high} if inf in (zero, one) and not reduction.is_reducer else {}


def decoded(reduction, operand):
    """An object array of the elements that an array, or a tuple of arrays, stands for."""
    columns = []
    for field, array in enumerate(fields(operand)):
        ends = {limit: end for end, limit in infinities(reduction, array.dtype, field).items()}
        columns.append([x if is_infinite(x) else ends.get(x, int(x)) for x in array.ravel().tolist()])
    elements = np.empty(array.size, object)
    for position, element in enumerate(zip(*columns, strict=True)):
        elements[position] = element if reduction.is_tuple else element[0]
    return elements.reshape(array.shape)


def encoded(reduction, number, dtype, field=0):
    """What the dtype stores for the number. None if it does not fit."""
    if dtype.kind == "f":
        return number if number != number else to_float(number)
    ends = {-inf: 0, inf: 1} if dtype.kind == "b" else infinities(reduction, dtype, field)
    if is_infinite(number):
        return ends.get(number)
    low, high = limits(dtype)
    is_taken = dtype.kind != "b" and number in ends.values()
    return number if low <= number <= high and not is_taken else None


def is_boolean(node, call):
    """Whether the node is a truth value by its form alone, so that no arithmetic has made it a number."""
    match node.op:
        case "load" if call.has_pad_value and is_padded(node):
            return False  # the padding value is an integer
        case "load":
            return call.arrays[node.value].dtypes[0].kind == "b"
        case "_":
            return total_is_boolean(call)
        case "where":
            return all(is_boolean(branch, call) for branch in node.args[1:])
        case "⊗" | "⊕" if call.reduction.name in ("max_min", "min_max", "widest"):
            return all(is_boolean(argument, call) for argument in node.args)
        case "⊕" if not call.reduction.is_sum:
            return all(is_boolean(argument, call) for argument in node.args)
        case "&" | "|" | "xor" | "max" | "min" | "not":
            return all(is_boolean(argument, call) for argument in node.args)
    return node.op in COMPARISONS


def accumulates(call):
    """Whether the call is a sum or a product over an index."""
    return (call.reduction.is_sum or call.reduction.name == "(*)") and bool(call.reduced or call.scatters)


def total_is_boolean(call):
    return call.reduction.name in ("boolean", "gf2") or (
        is_boolean(call.term, call) and not accumulates(call)
    )


def reduces_booleans(call):
    """Whether a max or a min is taken in booleans, which have no infinity to give a finaliser."""
    dtypes = [dtype for array in call.arrays.values() for dtype in array.dtypes]
    return call.dtype is None and all(dtype.kind == "b" for dtype in dtypes) and total_is_boolean(call)


def promoted(call):
    """NumPy's common dtype of the arrays that are read as values, field by field."""
    nodes = [*nodes_in(call.term), *(nodes_in(call.finaliser) if call.finaliser else ())]
    dtypes = [call.arrays[node.value].dtypes for node in nodes if node.op == "load"]
    common = [np.result_type(*column) for column in zip(*dtypes, strict=True)]
    if call.reduction.mixed_field is not None and np.result_type(*common).kind != "f":
        common[call.reduction.mixed_field] = np.result_type(*common)
    return tuple(common)


def result_dtypes(call):
    """The dtype of each field of the output."""
    if call.assignment != ":=":
        return call.arrays["out"].dtypes
    if call.to_float or call.reduction.name == "(logsumexp)":
        return (np.dtype(float),)
    if call.dtype is not None:
        return (call.dtype,)
    if call.as_einsum or call.reduction.is_tuple:
        return promoted(call)
    (common,) = promoted(call)
    if common.kind == "f" or common == np.uint64:
        return (common,)
    truth = is_boolean(call.finaliser, call) if call.finaliser else total_is_boolean(call)
    if accumulates(call) or (common.kind == "b" and not truth):
        return (np.dtype(np.int64),)
    return (common,)
