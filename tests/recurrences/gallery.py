"""A table of textbook recurrences, each with seeded operands and a reference written as plain loops.

entry = GALLERY["viterbi_ragged"]
operands = entry.operands(size=20)
found = sg.contract(entry.text, **operands, **entry.options)
assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tests import algebras
from tests.recurrences import inputs, textbook


class Entry(NamedTuple):
    """One recurrence. Its `reference` takes the operands by keyword, and gives what the text does."""

    text: str
    semiring: str | None  # a name in `tests.algebras`, or None for ordinary arithmetic
    make: Callable
    reference: Callable

    def operands(self, size, seed=0, **sizes):
        """Operands whose longest axis is about `size`, which is at least 1.

        The functions of `inputs` name the other `sizes`, such as `states` and `batch`.
        """
        return self.make(np.random.default_rng(seed), size, **sizes)

    @property
    def options(self):
        return {"semiring": algebras.semiring(self.semiring)} if self.semiring else {}

    @property
    def tolerance(self):
        """All the data is whole or dyadic, so only `log` and the linear filter round."""
        return 1e-10 if self.semiring == "log" or self.make is inputs.signal_and_taps else 0


FORWARD = """
    a[0,j] := p[j] * E[0,j]
    a[t,j] := a[t-1,i] * A[i,j] * E[t,j]
    z := a[-1,j]
"""
FORWARD_BATCHED = """
    a[b,0,j] := p[j] * E[b,0,j]
    a[b,t,j] := a[b,t-1,i] * A[i,j] * E[b,t,j]
    z[b] := a[b,-1,j]
"""
FORWARD_RAGGED = """
    a[b,0,j] := p[j] * E[b,0,j]
    a[b,t,j] := a[b,t-1,i] * A[i,j] * E[b,t,j]   (t in 1:L[b])
    z[b] := a[b,L[b]-1,j]
"""
BACKWARD = """
    r[-1,i] := 0
    r[t,i] := A[i,j] * E[t+1,j] * r[t+1,j]
    z := p[i] * E[0,i] * r[0,i]
"""
BACKWARD_RAGGED = """
    r[b,L[b]-1,i] := 0
    r[b,t,i] := A[i,j] * E[b,t+1,j] * r[b,t+1,j]   (t in 0:L[b]-1)
    z[b] := p[i] * E[b,0,i] * r[b,0,i]
"""
WARPING = """
    D[0,0] := 0
    D[i+1,j+1] := (D[i,j] ⊕ D[i,j+1] ⊕ D[i+1,j]) * abs(x[i] - y[j])
    cost := D[-1,-1]
"""
WARPING_BATCHED = """
    D[b,0,0] := 0
    D[b,i+1,j+1] := (D[b,i,j] ⊕ D[b,i,j+1] ⊕ D[b,i+1,j]) * abs(x[b,i] - y[b,j])
    cost[b] := D[b,-1,-1]
"""
WARPING_BANDED = """
    D[0,0] := 0
    D[i+1,j+1] := (D[i,j] ⊕ D[i,j+1] ⊕ D[i+1,j]) * abs(x[i] - y[j])   (j in max(i-w, 0):min(i+w+1, m))
    cost := D[-1,-1]
"""
EDIT_DISTANCE = """
    D[i,0] := i;  D[0,j] := j
    D[i+1,j+1] := min(D[i,j+1] + 1, D[i+1,j] + 1, D[i,j] + (a[i] != b[j]))
    distance := D[-1,-1]
"""
CTC = """
    a[0,s] := p[0,z[s]]  (s in 0:2)
    a[t,s] := a[t-1,pad(s-d,2,0)] * W[s,d] * p[t,z[s]]
    total := a[-1,-1] ⊕ a[-1,-2]
"""
CTC_BATCHED = """
    a[b,0,s] := p[b,0,z[b,s]]  (s in 0:2)
    a[b,t,s] := a[b,t-1,pad(s-d,2,0)] * W[b,s,d] * p[b,t,z[b,s]]
    total[b] := a[b,-1,-1] ⊕ a[b,-1,-2]
"""
CTC_RAGGED = """
    a[b,0,s] := p[b,0,z[b,s]]  (s in 0:2)
    a[b,t,s] := a[b,t-1,pad(s-d,2,0)] * W[b,s,d] * p[b,t,z[b,s]]   (t in 1:T[b])
    total[b] := a[b,T[b]-1,S[b]-1] ⊕ a[b,T[b]-1,S[b]-2]
"""
CKY_BY_WIDTH = """
    c[0,i,A] := e[i,A]
    c[w,i,A] := c[k,i,B] * c[w-1-k,i+k+1,C] * R[A,B,C]  (w in 1:n, i in 0:n-w, k in 0:w)
    total := c[-1,0,0]
"""
CKY_BY_SPAN = """
    c[i,i+1,A] := e[i,A]
    c[i,j,A] := c[i,k,B] * c[k,j,C] * R[A,B,C]  (i in 0:n, j in i+2:n+1, k in i+1:j)
    total := c[0,-1,0]
"""
MATRIX_CHAIN = """
    m[i,i] := 0  (i in 0:n)
    (min) m[i,j] := m[i,k] + m[k+1,j] + d[i] * d[k+1] * d[j+1]  (i in 0:n, j in i+1:n, k in i:j)
    cost := m[0,-1]
"""
GLOBAL_ALIGNMENT = """
    M[0,0] := 0
    M[i+1,j+1] := (M[i,j] ⊕ X[i,j] ⊕ Y[i,j]) * S[a[i],b[j]]
    X[i+1,j] := (M[i,j] ⊕ Y[i,j]) * opening ⊕ X[i,j] * extension
    Y[i,j+1] := (M[i,j] ⊕ X[i,j]) * opening ⊕ Y[i,j] * extension
    score := M[-1,-1] ⊕ X[-1,-1] ⊕ Y[-1,-1]
"""
LOCAL_ALIGNMENT = """
    M[0,0] := 0
    M[i+1,j+1] := (0 ⊕ M[i,j] ⊕ X[i,j] ⊕ Y[i,j]) * S[a[i],b[j]]
    X[i+1,j] := (M[i,j] ⊕ Y[i,j]) * opening ⊕ X[i,j] * extension
    Y[i,j+1] := (M[i,j] ⊕ X[i,j]) * opening ⊕ Y[i,j] * extension
    score := M[i,j]
"""
KNAPSACK = """
    K[0,c] := 0  (c in 0:capacity+1)
    K[i+1,c] := max(K[i,c], where(c >= w[i], K[i,c-w[i]] + v[i], 0))
    best := K[-1,-1]
"""
CATALAN = "C[0] := 1;  C[m] := C[k] * C[m-1-k]  (m in 1:n, k in 0:m)"
FIBONACCI = "f[0] := 1;  f[1] := 1;  f[i] := f[i-1] + f[i-2]  (i in 2:n)"
FIBONACCI_BY_WHERE = "f[i] := where(i < 2, 1, f[i-1] + f[i-2])  (i in 0:n)"
CUMULATIVE_SUM = "s[0] := x[0];  s[i] := s[i-1] + x[i]"
LINEAR_FILTER = "y[t] := a[k] * y[pad(t-1-k,3,0)] |> _ + x[t]"
FLOYD_WARSHALL = """
    D[0,i,j] := G[i,j]
    D[k+1,i,j] := D[k,i,j] ⊕ D[k,i,k] * D[k,k,j]  (k in 0:n)
    d[i,j] := D[-1,i,j]
"""
PROFILE = """
    P[0,j] := p[j] * E[0,j]
    P[t,j] := P[t-1,i] * A[i,j] * E[t,j] ⊕ P[t,pad(j-1,1,0)] * skip[j]
"""
STAIRCASE = """
    N[0,0] := c[0,0]
    N[i,j] := (N[pad(i-1,1,0),j] ⊕ N[i,pad(j-1,1,0)]) * c[i,j]
"""
AUTOMATON = """
    r[0,j] := start[j]
    r[t+1,j] := r[t,i] * T[word[t],i,j]
"""


def _chain(text, semiring, make):
    return Entry(text, semiring, make, partial(textbook.chain, plus=textbook.PLUSES[semiring]))


def _staircase(semiring):
    return Entry(STAIRCASE, semiring, partial(inputs.grid, semiring), partial(textbook.staircase, semiring))


GALLERY = {
    "forward": _chain(FORWARD, "log", inputs.chain),
    "forward_batched": _chain(FORWARD_BATCHED, "log", inputs.chains),
    "forward_ragged": _chain(FORWARD_RAGGED, "log", inputs.ragged_chains),
    "viterbi": _chain(FORWARD, "max_plus", inputs.chain),
    "viterbi_batched": _chain(FORWARD_BATCHED, "max_plus", inputs.chains),
    "viterbi_ragged": _chain(FORWARD_RAGGED, "max_plus", inputs.ragged_chains),
    "backward": _chain(BACKWARD, "log", inputs.chain),
    "backward_ragged": _chain(BACKWARD_RAGGED, "log", inputs.ragged_chains),
    "dtw": Entry(WARPING, "min_plus", inputs.series, textbook.warping),
    "dtw_batched": Entry(WARPING_BATCHED, "min_plus", inputs.batch_of_series, textbook.warping),
    "dtw_banded": Entry(WARPING_BANDED, "min_plus", inputs.series_and_band, textbook.warping),
    "edit_distance": Entry(EDIT_DISTANCE, None, inputs.strings, textbook.edit_distance),
    "ctc": Entry(CTC, "log", inputs.transcript, textbook.ctc),
    "ctc_batched": Entry(CTC_BATCHED, "log", inputs.transcripts, textbook.ctc),
    "ctc_ragged": Entry(CTC_RAGGED, "log", inputs.ragged_transcripts, textbook.ctc),
    "cky_by_width": Entry(CKY_BY_WIDTH, "log", inputs.grammar, textbook.inside),
    "cky_by_span": Entry(CKY_BY_SPAN, "log", inputs.grammar, textbook.inside),
    "matrix_chain": Entry(MATRIX_CHAIN, None, inputs.dimensions, textbook.matrix_chain),
    "global_alignment": Entry(GLOBAL_ALIGNMENT, "max_plus", inputs.scored_strings, textbook.global_alignment),
    "local_alignment": Entry(LOCAL_ALIGNMENT, "max_plus", inputs.scored_strings, textbook.local_alignment),
    "knapsack": Entry(KNAPSACK, None, inputs.items, textbook.knapsack),
    "catalan": Entry(CATALAN, None, partial(inputs.count, 1, 36), textbook.catalan),
    "fibonacci": Entry(FIBONACCI, None, partial(inputs.count, 2, 92), textbook.fibonacci),
    "fibonacci_by_where": Entry(FIBONACCI_BY_WHERE, None, partial(inputs.count, 1, 92), textbook.fibonacci),
    "cumulative_sum": Entry(CUMULATIVE_SUM, None, inputs.signal, lambda x: np.cumsum(x)),
    "linear_filter": Entry(LINEAR_FILTER, None, inputs.signal_and_taps, textbook.linear_filter),
    "floyd_warshall": Entry(FLOYD_WARSHALL, "min_plus", inputs.graph, textbook.floyd_warshall),
    "profile": Entry(PROFILE, "max_plus", inputs.profile, textbook.profile),
    "optimal_staircases": _staircase("counting_min_plus"),
    "widest_staircase": _staircase("widest"),
    "shortest_cheapest_staircase": _staircase("lexicographic"),
    "automaton": Entry(AUTOMATON, "boolean", inputs.automaton, textbook.automaton),
}
