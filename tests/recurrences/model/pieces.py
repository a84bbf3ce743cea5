"""Reads a program into pieces, whose expressions are Python's syntax trees."""

import ast
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

CONSTANTS = {"inf": math.inf, "True": True, "False": False}


class Read(NamedTuple):
    """One subscripted array in a piece."""

    name: str
    subscripts: list
    is_in_branch: bool


@dataclass
class Piece:
    """One statement. Its `ranges` are the written ones, and its `reduced` indices are as first written."""

    reducer: str | None
    name: str
    target: list
    term: ast.expr
    finalisers: list
    ranges: dict
    reads: list
    free: list
    reduced: list

    def indices(self, *nodes):
        return [name for name in names_in(*nodes) if name in self.free or name in self.reduced]

    def is_dependent(self, index):
        """Whether the index has a range whose ends name other indices."""
        return bool(self.indices(*self.ranges.get(index, ())))


def parsed(text, given):
    """The pieces of a program, and the names that it returns. `given` holds the operands' names."""
    lines = [line.strip() for line in re.split(r"[;\n]", re.sub(r"#.*", "", text)) if line.strip()]
    returned = re.findall(r"\w+", lines.pop())[1:] if lines[-1].startswith("return ") else None
    heads = [re.match(r"(?:\((\S+)\)\s*)?((\w+).*?):=(.*)", line).groups() for line in lines]
    known = {*given, *CONSTANTS, "_", *(name for _, _, name, _ in heads)}
    pieces = [_piece(*head, known) for head in heads]
    return pieces, returned or [pieces[-1].name]


def _piece(reducer, left, name, right, known):
    right, *written = re.split(r"\((?=\w+ in )", right, maxsplit=1)
    ranges = {}
    for clause in re.split(r",\s*(?=\w+ in )", written[0].strip()[:-1]) if written else ():
        index, ends = clause.split(" in ")
        ranges[index] = tuple(map(_expression, ends.split(":")))
    term, *finalisers = map(_expression, right.split("|>"))
    target = subscripts_of(_expression(left))
    free = [index for index in names_in(*target) if index not in known]
    reduced = [index for index in dict.fromkeys([*names_in(term), *ranges]) if index not in {*known, *free}]
    everything = [term, *finalisers, *target, *(end for ends in ranges.values() for end in ends)]
    reads = [read for node in everything for read in _reads(node)]
    return Piece(reducer, name, target, term, finalisers, ranges, reads, free, reduced)


def _expression(text):
    """`<<` binds as `⊕` does, and `@` as `⊗`."""
    text = re.sub(r"\b(\d+)([a-df-z(])", r"\1*\2", text)
    return ast.parse(text.replace("⊕", "<<").replace("⊗", "@").replace("$", "").strip(), mode="eval").body


def _reads(node, is_in_branch=False):
    if isinstance(node, ast.Subscript):
        yield Read(node.value.id, subscripts_of(node), is_in_branch)
    for child in ast.iter_child_nodes(node):
        yield from _reads(child, is_in_branch or (called(node) == "where" and child is not node.args[0]))


def subscripts_of(node):
    if not isinstance(node, ast.Subscript):
        return []
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def called(node):
    """The name of the function that the node calls, if it is a call."""
    return node.func.id if isinstance(node, ast.Call) else None


@lru_cache(4096)
def names_in(*nodes):
    """The names that stand as values, in their written order."""
    found = []
    for node in nodes:
        if isinstance(node, ast.Name):
            found.append(node.id)
        else:
            found += names_in(*(node.args if called(node) else ast.iter_child_nodes(node)))
    return tuple(dict.fromkeys(found))


def is_affine(node):
    """Whether a subscript is a sum of multiples of names, perhaps inside `pad`."""
    if called(node) == "pad":
        return is_affine(node.args[0])
    if isinstance(node, ast.BinOp):
        is_scaling = isinstance(node.op, ast.Mult) and isinstance(node.left, ast.Constant)
        is_linear = is_scaling or isinstance(node.op, ast.Add | ast.Sub)
        return is_linear and is_affine(node.left) and is_affine(node.right)
    return (
        is_affine(node.operand)
        if isinstance(node, ast.UnaryOp)
        else isinstance(node, ast.Name | ast.Constant)
    )


def is_from_the_end(node):
    """Whether a subscript is a negative literal."""
    return isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant)


def is_from_a_length(node):
    """Whether a subscript is like `L[b]-1`."""
    is_difference = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)
    return is_difference and isinstance(node.left, ast.Subscript) and isinstance(node.right, ast.Constant)
