"""The few tools from which every primitive is made."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
_CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


@dataclass
class Compilation:
    """What primitives know of the kernel being compiled. Numba's compiler lock guards it."""

    capability: tuple[int, int] = (0, 0)
    loops: dict[ir.Block, tuple[Any, int]] = field(default_factory=dict)  # by header: counter and unrolling


current = Compilation()


@dataclass
class Value:
    """An argument of a primitive: its Numba type and its LLVM value."""

    type: Any
    llvm: Any


class Constant(Value):
    """An argument that the source must spell as a literal."""

    @property
    def literal(self) -> Any:
        return self.type.literal_value


class Builder:
    """An LLVM builder that knows Numba's types."""

    def __init__(self, context: Any, builder: ir.IRBuilder, result: Any) -> None:
        self.context, self.builder, self.result = context, builder, result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def convert(self, value: Value, to: Any) -> Any:
        return self.context.cast(self.builder, value.llvm, value.type, to)

    def asm(self, text: str, results: Sequence[Any], *args: Any, pure: bool = True) -> list[Any]:
        """Inline PTX, in which `$0, $1, …` are the results and then the arguments."""
        kinds = [arg.type for arg in args]
        constraints = [f"={_CONSTRAINTS[str(kind)]}" for kind in results]
        constraints += [_CONSTRAINTS[str(kind)] for kind in kinds] + ["~{memory}"] * (not pure)
        whole = ir.LiteralStructType(results) if len(results) > 1 else results[0] if results else VOID
        value = self.builder.asm(ir.FunctionType(whole, kinds), text, ",".join(constraints), args, not pure)
        return [self.extract_value(value, at) for at in range(len(results))] if len(results) > 1 else [value]

    def external(self, name: str, result: Any, *args: Any) -> Any:
        """Calls a function of libdevice or an LLVM intrinsic."""
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), args)


def primitive(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a Numba intrinsic of `lower(builder, *values)`.

    `result` is a Numba type, or a function from the arguments' types to one.
    """

    def decorate(lower: Callable[..., Any]) -> Any:
        wrappers = [part.annotation for part in inspect.signature(lower).parameters.values()][1:]

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[Any]) -> Any:
            values = (wrap(*arg) for wrap, *arg in zip(wrappers, signature.args, args, strict=True))
            value = lower(Builder(context, builder, signature.return_type), *values)
            return context.get_dummy_value() if signature.return_type == types.void else value

        def define(typing_context: Any, *kinds: Any) -> Any:
            pairs = zip(wrappers, kinds, strict=True)
            if any(wrap is Constant and not isinstance(kind, types.Literal) for wrap, kind in pairs):
                return None  # Numba asks again, with literals
            return (result if isinstance(result, types.Type) else result(*kinds))(*kinds), generate

        define.__name__, define.__doc__ = lower.__name__, lower.__doc__
        vars(define)["__signature__"] = inspect.signature(lower)
        return intrinsic(define)

    return decorate


def like_first(first: Any, *others: Any) -> Any:
    return types.unliteral(first)
