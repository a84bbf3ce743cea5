"""Questions about networks whose tables are on the GPU. For real models, see `benchmarks.networks`."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import semigemm as sg
from benchmarks import networks
from benchmarks.harness import Case, Target

QUESTIONS = {
    "marginals": (sg.marginals, {"semiring": "log"}, 4),
    "samples": (sg.sample, {"semiring": "log", "size": 1000, "rng": 0}, 5),
    "ten best": (sg.best, {"semiring": "max_plus", "count": 10}, 5),
}


def question(name: str, path: Path | None, side: int = 24, device: str = "cuda") -> Case:
    """The question beside the total alone, checked against the CPU's answer."""
    (function, options, most), network = (
        QUESTIONS[name],
        networks.log_weights(path) if path else networks.spin_glass(side),
    )
    there = [torch.as_tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in network]

    def check(result: Any) -> None:
        expected, label = function(*network, **options), network[1][0]
        if function is sg.sample:  # rounding may tip a draw
            assert np.mean(result[label].cpu().numpy() == expected[label]) > 0.99
        else:
            np.testing.assert_allclose(result[0].cpu().numpy(), expected[0])
        if function is sg.marginals:
            np.testing.assert_allclose(result[1][label].cpu().numpy(), expected[1][label])

    peers = {"the total": partial(sg.einsum, *there, [], semiring=options["semiring"])}
    call, targets = partial(function, *there, **options), [Target(1 / most, "the total")]
    return Case(call, check, peers=peers, targets=targets, wall_clock=True)


ROWS = {
    f"{path.stem if path else 'spin glass, 24 × 24'}: {name}": partial(question, name, path)
    for path in (None, *networks.MODELS)
    for name in QUESTIONS
}
