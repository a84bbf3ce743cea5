"""Outer reductions that screen a whole pass with one test, because few passes change a row's best term."""

from dataclasses import dataclass

from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.quotients import by_reciprocal, without_division
from semigemm.cuda.fusion.shares import shares_of
from semigemm.cuda.kernels.module import Module, cells, declare
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.scalar.build import const, where
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.rounding import unmergeable
from semigemm.semiring.accumulator import log_sum_exp

_MOST_ADDED = 256  # to a log-sum's total by one pass, before its peak is raised


def screen_for(spec: FusedSpec) -> type[Outer]:
    """The outer reduction for a thread that folds its own columns."""
    accumulator, dtype = spec.accumulator, spec.accumulator.dtypes[0]
    if spec.has_channels:
        return Outer
    if accumulator.ranked and accumulator.ranked.extremum:
        return Winner
    if not is_float(dtype):
        return Outer
    # Before a backward pass, each term is a whole state: its peak, with a total of 1.
    plain = log_sum_exp(dtype)
    is_lifted = accumulator.step == plain.merging().step and spec.term[1] is const(1, dtype)
    return LogSum if is_lifted or accumulator.step == plain.step else Outer


def _term(out: Module, spec: FusedSpec) -> str:
    """The source of the row's term `j`, or of the zero if there is none."""
    return out.values([where(spec.valid, spec.term[0], spec.accumulator.init[0])], cells(spec.a, "j"))[0]


@dataclass(frozen=True)
class Winner(Outer):
    """A max or a min with arg. A column past the edge repeats the last one, and so loses the tie."""

    def fold(self, out: Module) -> None:
        spec, columns, accumulator = self.spec, shares_of(self.schedule)[1], self.spec.accumulator
        assert accumulator.ranked
        self._read_values(out)
        declare(out, spec.a, 1, "THREAD_N")
        out(f"""
            term = registers(THREAD_M, THREAD_N, "{accumulator.dtypes[0]}")
            best, is_better = registers(1, THREAD_M, "{accumulator.dtypes[0]}"), False
        """)
        with out.unrolled("i", "THREAD_M"):
            out("best[i] = s0[i, 0]")
            with out.unrolled("j", "THREAD_N"):
                self._weights(out, "j")
                out(f"term[i, j] = {_term(out, spec)}")
                out(f"best[i] = {accumulator.ranked.extremum}imum(best[i], term[i, j])")
            out("is_better = is_better | (best[i] != s0[i, 0])")
        out("# Few passes improve on a row's best term, and only those need to find its position.")
        with out.block("if is_better:"), out.unrolled("i", "THREAD_M"), out.block("if best[i] != s0[i, 0]:"):
            out("place = narrow(0)")
            with out.unrolled("back", "THREAD_N"):
                out("j = THREAD_N - 1 - back")
                out(f"place = where(term[i, j] == best[i], narrow({columns.offset('j')}), place)")
            position = f"{accumulator.position.dtype}(n0 + within + {columns.first} + place)"
            with out.unrolled("c", "THREAD_C"):
                out(f"s0[i, c], s1[i, c] = best[i], {position}")


@dataclass(frozen=True)
class LogSum(Outer):
    """A log-sum-exp. A state's peak is one of its terms, and lags the greatest by at most log(MOST_ADDED)."""

    def fold(self, out: Module) -> None:
        spec, (quotient, _) = self.spec, without_division(self.spec)
        # A term that the reciprocal gets wrong is NaN, which is caught below, or too small to matter.
        bare = quotient if spec.left == (quotient,) else None
        self._read_values(out, divides=not bare)
        declare(out, spec.a, 1, "THREAD_N")
        out.define("to a total by one pass, before its peak is raised", MOST_ADDED=_MOST_ADDED)
        out("# Usually a row's peak can stay, so that one subtraction and one exponential do for each term.")
        out(f'added, is_usual = registers(1, THREAD_M, "{spec.accumulator.dtypes[0]}"), left >= PASS_N')
        with out.unrolled("i", "THREAD_M"):
            with out.unrolled("j", "THREAD_N"):
                if bare:
                    out(f"dividend = {out.values(bare.args[:1], self._pair())[0]}")
                    out(f"a0[j] = {by_reciprocal('dividend')}")
                else:
                    self._rounded_weights(out, is_divided=True)
                out(f"share = decay({_term(out, spec)} - s0[i, 0])")
                out("added[i] = share if j == 0 else added[i] + share")
            out("is_usual = is_usual & (added[i] <= MOST_ADDED)")
        with (
            out.block("if not is_usual:"),
            out.unrolled("i", "THREAD_M"),
            out.block("if not ((left >= PASS_N) & (added[i] <= MOST_ADDED)):"),
        ):
            with out.unrolled("j", "THREAD_N"):
                self._rounded_weights(out, is_divided=not bare)
            self._raise_peak(out)
        with out.unrolled("i", "THREAD_M"), out.unrolled("c", "THREAD_C"):
            out("s1[i, c] += added[i]")

    def _rounded_weights(self, out: Module, is_divided: bool) -> None:
        """The peak is subtracted from each term, so terms must be rounded first, as the peak was."""
        weights = without_division(self.spec)[1] if is_divided else self.spec.left
        rounded = (weight if weight.op == "rounded" else unmergeable(weight) for weight in weights)
        out.assign(list(cells(self.spec.a, "j").values()), rounded, self._pair())

    def _raise_peak(self, out: Module) -> None:
        out("best, added[i] = s0[i, 0], 0")
        with out.unrolled("j", "THREAD_N"):
            out(f"best = maximum(best, {_term(out, self.spec)})")
        with out.block("if (left >= PASS_N) & (abs(best) < inf):"):
            with out.unrolled("j", "THREAD_N"):
                out(f"added[i] += decay({_term(out, self.spec)} - best)")
            with out.unrolled("c", "THREAD_C"):
                out("s0[i, c], s1[i, c] = best, s1[i, c] * decay(s0[i, c] - best)")
        with out.block("else:"), self._each_column(out), out.unrolled("c", "THREAD_C"):
            self._update(out, cells(self.spec.a, "j"), "0")
