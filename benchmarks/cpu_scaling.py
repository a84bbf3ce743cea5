"""Two single-threaded Dask workers against one, and the cost of slicing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import semigemm as sg
from benchmarks.cpu_common import normal, rows_match, threads
from benchmarks.harness import Case, Target

LOOPBACK: dict[str, Any] = {
    "threads_per_worker": 1,
    "memory_limit": 0,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def two_workers(n: int = 6144, chunk: int = 2048) -> Case:
    """From operands that the workers hold to a result that they hold, with all transfers between them."""
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    operands = [da.random.default_rng(seed).standard_normal((n, n), chunk, dtype="f4") for seed in (0, 1)]
    clusters: dict[int, tuple[Any, ...]] = {}

    @contextmanager
    def running() -> Iterator[None]:
        with threads(1), ExitStack() as stack:  # the workers inherit the limit
            for count in (1, 2):
                cluster = stack.enter_context(LocalCluster(n_workers=count, **LOOPBACK))
                client = stack.enter_context(Client(cluster, set_as_default=False))
                with client.as_current():
                    clusters[count] = client, *client.persist(operands)
                    wait(clusters[count][1:])
            yield

    def product(count: int) -> Any:
        client, left, right = clusters[count]
        while any("semigemm" in str(key) for key in client.who_has()):
            pass  # or the last result, which is being released, would be reused
        with client.as_current():
            result = client.persist(sg.matmul(left, right, semiring="max_plus"))
            wait(result)
        return result

    def check(result: Any) -> None:
        client, *held = clusters[2]
        a, b, c = client.gather(client.compute([*held, result]))
        rows_match(lambda i: (a[i, :, None] + b).max(0))(c)

    peers, targets = {"one worker": lambda: product(1)}, [Target(1.6, "one worker")]
    return Case(lambda: product(2), check, 2 * n**3, peers=peers, targets=targets, context=running)


def sliced_triangles(n: int = 2048) -> Case:
    """The heaviest triangle at each vertex, in an eighth of the memory of its intermediate."""
    (a,), text = normal("float32", (n, n)), "ij,jk,ki->i"

    def run(limit: int | None) -> np.ndarray:
        return sg.einsum(text, a, a, a, semiring="max_plus", memory_limit=limit)

    check = rows_match(lambda i: (a[i, :, None] + a + a[:, i]).max(), rtol=1e-6)
    return Case(
        lambda: run(a.nbytes // 8), check, 2 * n**3, peers={"unsliced": lambda: run(None)}, context=threads
    )


ROWS = {
    "max-plus f32 6144, two Dask workers": two_workers,
    "triangles f32 2048, sliced": sliced_triangles,
}
