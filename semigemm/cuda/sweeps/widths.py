"""How generated source holds and spells values, and above all those of the dtype `SHORT`."""

from semigemm.cuda.sweeps.positions import SHORT
from semigemm.planning.sweeps.sweep import Loop
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, node

_LINEAR = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}", "and": "{0} & {1}"}


def index_source(loop: Loop, source: str) -> str:
    """A value of the loop's index, in the index's width."""
    return f"narrow({source})" if loop.index.dtype == SHORT else f"int64({source})"


def machine_dtype(expr: Expr) -> str:
    return "int32" if expr.dtype == SHORT else expr.dtype


def register_words(expr: Expr) -> int:
    return ceil_div(itemsize(machine_dtype(expr)), 4)


def zero_like(expr: Expr) -> Expr:
    return node("const", (), expr.dtype, False if expr.dtype == "bool" else 0)


def spell_short(expr: Expr, args: list[str]) -> str:
    """Numba works in 64 bits, and the compiler shortens all that lies inside one `narrow`."""
    if expr.op == "const":
        return str(expr.value)
    if expr.op == "cast":
        return f"narrow(int64({args[0]}))" if expr.args[0].dtype == "bool" else f"narrow({args[0]})"
    if expr.op in _LINEAR:
        if not adds_an_index(expr):
            args = list(map(bare, expr.args, args))
        return f"narrow({_LINEAR[expr.op].format(*args)})"
    if expr.op in ("quot", "rem"):
        return f"{'quotient' if expr.op == 'quot' else 'remainder'}(narrow({args[0]}), narrow({args[1]}))"
    if expr.op == "where":
        return f"narrow(where({', '.join(args)}))"
    if expr.args[0].op == "const":  # the first argument gives the width
        args = args[::-1]
    return f"{expr.op}imum({', '.join(args)})"


def bare(expr: Expr, source: str) -> str:
    """The source without its own `narrow`."""
    return source.removeprefix("narrow") if expr.op in _LINEAR and source.startswith("narrow(") else source


def adds_an_index(expr: Expr) -> bool:
    return expr.dtype == SHORT and expr.op == "add" and expr.args[1].op == "var"
