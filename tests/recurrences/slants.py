"""Writes recurrences whose order is not a sweep of their axes, or whose cells fill a triangle."""

from tests.recurrences.arithmetic import shifted, subscripted


class Wavefront:
    """A table whose reads go both ways along each axis, but always to an earlier diagonal."""

    def __init__(self, rng, arithmetic, length):
        self.signs = signs = [rng.choice([1, -1]) for _ in "ij"]
        batch = ["b"] if rng.random() < 0.3 else []
        indices = [*batch, "i", "j"]
        shape = tuple(length() for _ in indices)
        steps = [(2, -1), (-1, 2), *rng.sample([(1, 0), (0, 1), (1, 1), (3, -2)], rng.randint(0, 2))]
        terms = [arithmetic.weights(indices, shape)]
        for step in steps:
            moves = zip("ij", signs, step, strict=True)
            read = subscripted("P", batch + [f"pad({shifted(i, -sign * by)},3)" for i, sign, by in moves])
            axis = rng.randrange(len(shape))
            terms.append(arithmetic.product([read, arithmetic.weights([indices[axis]], [shape[axis]])]))
        self.shapes = {"P": shape}
        term = arithmetic.sum(rng.sample(terms, len(terms)))
        self.lines = [f"{arithmetic.reducer}{subscripted('P', indices)} := {term}"]

    def ends(self, name):
        return ["-1"] * (len(self.shapes[name]) - 2) + ["-1" if sign > 0 else "0" for sign in self.signs]


class Spans:
    """A table of a sequence's spans, each made of two shorter ones, in one of four spellings."""

    def __init__(self, rng, arithmetic, length):
        n = max(length(), 1)
        target, base, left, right, ranges, shape, self.whole = rng.choice(
            [
                ("w,i", "0,i", "k,i", "w-1-k,i+k+1", f"w in 1:{n}, i in 0:{n}-w, k in 0:w", (n, n), "-1,0"),
                ("i,j", "i,i", "i,k", "k+1,j", f"i in 0:{n}, j in i+1:{n}, k in i:j", (n, n), "0,-1"),
                ("i,j", "i,i", "i,k-1", "k,j", f"j in 0:{n}, i in 0:j, k in i+1:j+1", (n, n), "0,-1"),
                (
                    *("i,i+w", "i,i", "i,i+k", "i+k+1,i+w"),
                    *(f"w in 1:{n}, i in 0:{n}-w, k in 0:w", (n, n), "0,-1"),
                ),
            ]
        )
        extra, symbols = rng.choice(["", "", "batch", "symbols"]), rng.randint(1, 2)
        mine, lefts, rights = {"": [[]] * 3, "batch": [["b"]] * 3, "symbols": [["A"], ["B"], ["C"]]}[extra]
        more = (symbols,) * len(mine)
        factors = [subscripted("P", [left, *lefts]), subscripted("P", [right, *rights])]
        if extra == "symbols":
            factors.append(arithmetic.weights(["A", "B", "C"], more * 3))
        if rng.random() < 0.6:
            factors.append(arithmetic.weights(rng.sample(["i", "k"], 2), (n, n)))
        term = arithmetic.product(rng.sample(factors, len(factors)))
        if arithmetic.is_ordinary and rng.random() < 0.3:
            term += arithmetic.finaliser(arithmetic.weights(["i"], [n]))
        leaves = arithmetic.weights(["i", *mine], (n, *more), 0)
        self.shapes = {"P": (*shape, *more)}
        self.lines = [
            f"{arithmetic.reducer}{subscripted('P', [base, *mine])} := {leaves}",
            f"{arithmetic.reducer}{subscripted('P', [target, *mine])} := {term}  ({ranges})",
        ]

    def ends(self, name):
        return self.whole.split(",") + ["0"] * (len(self.shapes[name]) - 2)
