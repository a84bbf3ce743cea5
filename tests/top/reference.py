"""A top-k by a stable sort, and data that is hard for one."""

import numpy as np


def ranked(terms, count, reducer="min", present=True, zero=None):
    """The values and positions of the best terms along the last axis, of those that are `present`."""
    terms = np.asarray(terms)
    zero = (np.inf if reducer == "min" else -np.inf) if zero is None else zero
    present = np.broadcast_to(present, terms.shape)
    places = np.unique(terms, return_inverse=True)[1].reshape(terms.shape)  # exact for any dtype
    keys = np.where(terms != terms, -terms.size - 1, places if reducer == "min" else -places)
    order = np.argsort(np.where(present, keys, terms.size + 1), axis=-1, kind="stable")[..., :count]
    values = np.full((*terms.shape[:-1], count), zero, terms.dtype)
    positions = np.full(values.shape, -1)
    found = np.take_along_axis(present, order, -1)
    np.copyto(values[..., : order.shape[-1]], np.take_along_axis(terms, order, -1), where=found)
    np.copyto(positions[..., : order.shape[-1]], order, where=found)
    return values, positions


def awkward(seed, *shape, dtype=np.float32, levels=9):
    """Small whole numbers that often tie, among zeros of both signs, infinities and a few NaN."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-levels, levels, shape, endpoint=True).astype(np.float64)
    for special, share in ((np.inf, 0.05), (-np.inf, 0.05), (-0.0, 0.05), (np.nan, min(0.03, 2 / shape[-1]))):
        values[rng.random(shape) < share] = special
    return values.astype(dtype)
