"""A max-plus product in Triton, for square matrices whose size the tiles divide."""

import torch
import triton
import triton.language as tl

TILINGS = [  # rows, columns, depth, warps, and whether it takes one term at a time
    (64, 64, 8, 4, True),
    (128, 64, 8, 4, True),
    (128, 128, 4, 8, True),
    (64, 64, 4, 4, False),
    (32, 64, 4, 2, False),
    (64, 128, 2, 4, False),
]


@triton.jit
def _kernel(A, B, C, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SINGLY: tl.constexpr):
    i = tl.program_id(0) * BM + tl.arange(0, BM)
    j = tl.program_id(1) * BN + tl.arange(0, BN)
    best = tl.full((BM, BN), float("-inf"), tl.float32)
    for start in range(0, n, BK):
        if SINGLY:
            for u in tl.static_range(BK):
                column, row = tl.load(A + i * n + start + u), tl.load(B + (start + u) * n + j)
                best = tl.maximum(best, column[:, None] + row[None, :])
        else:
            k = start + tl.arange(0, BK)
            x, y = tl.load(A + k[:, None] + i[None, :] * n), tl.load(B + k[:, None] * n + j[None, :])
            best = tl.maximum(best, tl.max(x[:, :, None] + y[:, None, :], 0))
    tl.store(C + i[:, None] * n + j[None, :], best)


def max_plus(a, b, rows, columns, depth, warps, singly):
    result, n = torch.empty_like(a), len(a)
    _kernel[n // rows, n // columns](a, b, result, n, rows, columns, depth, singly, num_warps=warps)
    return result
