"""Arrays as users have them: views, odd storage, lists, and outputs that overlap inputs."""

import mmap
import sys
from multiprocessing.shared_memory import SharedMemory
from types import SimpleNamespace

import numpy as np
import pytest

import semigemm as sg
from semigemm.cpu.backend import CpuBackend
from semigemm.runtime import mappings
from tests.devices import assert_same, whole_numbers
from tests.memories import Card


def max_plus(a, b):
    return (np.asarray(a)[..., None] + np.asarray(b)[..., None, :, :]).max(-2)


def strided(array):
    return np.repeat(np.repeat(array, 2, axis=0), 3, axis=1)[::2, 1::3]


def shifted(array):
    """Contiguous, but one element past an aligned address."""
    return np.concatenate([array.flat[:1], array.ravel()])[1:].reshape(array.shape)


VIEWS = {
    "column-major": np.asfortranarray,
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "strided": strided,
    "shifted": shifted,
    "padded rows": lambda array: np.pad(array, [(0, 0), (0, 1)])[:, :-1],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(3, 4, 5), (132, 68, 136)], ids=str)
def test_views(on, view, shape):
    a, b = whole_numbers(1, *shape[:2], dtype="f4"), whole_numbers(2, *shape[1:], dtype="f4")
    expected = max_plus(a, b)
    out = VIEWS[view](np.full_like(expected, np.nan))
    assert_same(on.matmul(VIEWS[view](a), VIEWS[view](b), out=out, semiring="max_plus"), expected)


def test_a_warm_program_notices_a_new_layout(on):
    program = sg.compile("C[i,j] := A[i,k] * B[k,j]", semiring="max_plus", device=on.device)
    a = whole_numbers(1, 136, 136, dtype="f4")
    for view in [np.array, *VIEWS.values(), lambda array: array.astype("f8")]:
        result = on.call(lambda device, **operands: program(**operands), A=view(a), B=view(a))
        assert_same(result, max_plus(a, a), view(a).dtype)


def test_a_warm_arg_gives_new_winners_and_notices_a_new_layout(on):
    program = sg.compile("y[i] := A[i,j,k]", semiring="max_plus", device=on.device)
    arrays = [np.random.default_rng(seed).random((3, 4, 5), "f4") for seed in range(3)]
    arrays.append(np.asfortranarray(arrays[0]))
    results = [on.call(lambda device, A: program.arg(A=A), A=a) for a in arrays]
    for a, (values, winners) in zip(arrays, results, strict=True):
        assert_same(values, a.max((1, 2)))
        assert_same(winners["j"] * 5 + winners["k"], a.reshape(3, -1).argmax(1))
    assert_same(on.call(lambda device, A: program(A=A), A=arrays[-1]), arrays[0].max((1, 2)))


def test_broadcast_and_overlapping_inputs(on):
    rows = np.broadcast_to(whole_numbers(1, 70, dtype="f4"), (90, 70))
    windows = np.lib.stride_tricks.sliding_window_view(whole_numbers(2, 150, dtype="f4"), 81)
    assert_same(on.matmul(rows, windows, semiring="max_plus"), max_plus(rows, windows))


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def in_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", "u1")])
    records["value"] = array
    return records["value"]


WRITABLE = {
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "a field of records": in_records,
    **VIEWS,
}
READABLE = {
    "read-only": lambda array: np.frombuffer(array.tobytes()).reshape(array.shape),
    "nested lists": np.ndarray.tolist,
    "a memoryview": memoryview,
    **WRITABLE,
}
A, B = whole_numbers(1, 3, 4), whole_numbers(2, 4, 5)


@pytest.mark.parametrize("form", READABLE)
def test_host_input(any_device, form):
    result = sg.matmul(READABLE[form](A), READABLE[form](B), semiring="max_plus", device=any_device)
    assert type(result) is np.ndarray
    assert_same(result, max_plus(A, B))


@pytest.mark.parametrize("form", WRITABLE)
def test_host_output(any_device, form):
    out = WRITABLE[form](np.full((3, 5), 4.0))
    sg.contract("C[i,j] += A[i,k] * B[k,j]", C=out, A=A, B=B, semiring="max_plus", device=any_device)
    assert_same(out, np.maximum(4, max_plus(A, B)))


def test_memory_maps(device, tmp_path):
    np.save(tmp_path / "a.npy", A)
    out = np.lib.format.open_memmap(tmp_path / "c.npy", "w+", "f8", (3, 5))
    sg.matmul(np.load(tmp_path / "a.npy", "r"), B, out=out, semiring="max_plus", device=device)
    out.flush()
    assert_same(np.load(tmp_path / "c.npy"), max_plus(A, B))


def memory_maps(path):
    return np.memmap(path, "f8", "r+"), np.memmap(path, "f8", "r")


def buffers(path):
    with path.open("r+b") as file:
        return [np.frombuffer(mmap.mmap(file.fileno(), 0)) for _ in range(2)]


def tensors(path):
    torch = pytest.importorskip("torch")
    mapped = torch.from_file(str(path), shared=True, size=path.stat().st_size // 8, dtype=torch.float64)
    return mapped, torch.from_numpy(np.memmap(path, "f8", "r+"))


@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize("mapped_twice", [memory_maps, buffers, tensors])
def test_two_mappings_of_one_file(device, mapped_twice, platform, tmp_path, monkeypatch):
    monkeypatch.setattr(mappings, "sys", SimpleNamespace(platform=platform))
    np.arange(1000.0).tofile(path := tmp_path / "numbers")
    y, x = mapped_twice(path)
    reverse = sg.compile("y[i] = x[999-i]", device=device)
    reverse(y=y, x=np.arange(1000.0)[::-1].copy())  # so that the plan for separate arrays is at hand
    reverse(y=y, x=x)
    assert_same(np.fromfile(path), np.arange(1000.0)[::-1])


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, mappings are assumed to overlap")
def test_mappings_are_compared_by_file_and_offset(tmp_path):
    for name in "ab":
        np.arange(3000.0).tofile(tmp_path / name)
    shift = sg.compile("y[i] = x[i]")

    def part(name, start):
        return np.memmap(tmp_path / name, "f8", "r+", 8 * start, 1000)

    assert shift.explain(y=part("a", 600), x=part("b", 0)).memory == 0
    assert shift.explain(y=part("a", 1000), x=part("a", 0)).memory == 0
    shift(y=part("a", 600), x=part("a", 0))
    assert_same(part("a", 600), np.arange(1000.0))
    with pytest.raises(sg.ShapeError, match="share memory"):
        fields = part("b", 0), part("b", 600)
        sg.contract("y[i] = x[i]", y=fields, x=np.ones(1000), semiring="counting_max_plus")


@pytest.mark.parametrize("manner", ["streamed in", "cut into"])
def test_two_mappings_of_one_file_in_slices(manner, tmp_path):
    a = whole_numbers(1, 100, 100)
    a.tofile(path := tmp_path / "numbers")
    y, x = (array.reshape(a.shape) for array in memory_maps(path))
    options = (
        {"device": Card(), "memory_limit": 60_000} if manner == "streamed in" else {"memory_limit": 120_000}
    )
    cube = sg.compile("y[i,j] = x[i,k] * x[k,l] * x[l,j]", **options)
    assert manner in cube.explain(y=y, x=x).summary
    cube(y=y, x=x)
    assert_same(np.fromfile(path).reshape(a.shape), a @ a @ a)


def test_shared_memory_that_is_attached_twice():
    first = SharedMemory(create=True, size=8000)
    try:
        second = SharedMemory(first.name)
        y, x = np.ndarray(1000, "f8", first.buf), np.ndarray(1000, "f8", second.buf)
        y[:] = range(1000)
        assert_same(sg.contract("y[i] = x[999-i]", y=y, x=x).copy(), np.arange(1000.0)[::-1])
    finally:
        first.unlink()


def test_an_output_with_too_many_axes():
    halves = np.ones((1,) * 35)
    with pytest.raises(sg.ShapeError, match="70 axes, and an array of NumPy has at most 64"):
        sg.einsum(halves, range(35), halves, range(35, 70))


def test_a_failed_allocation_on_the_host(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_memory", lambda self: sys.maxsize)
    long = np.broadcast_to(1.0, 1 << 28)
    for call in (
        lambda: sg.contract("C[i,j] := x[i] * x[j]", x=long),
        lambda: sg.argcontract("C[i,j] := x[i] * x[j] * w[k]", x=long, w=[1.0], semiring="max_plus"),
        lambda: sg.einsum("i->", np.broadcast_to(np.ones((), ">f8"), 1 << 56)),
    ):
        with pytest.raises(sg.DeviceError, match="the host is out of memory") as caught:
            call()
        assert isinstance(caught.value, MemoryError)
    with pytest.raises(sg.DeviceError, match="PyTorch cannot allocate"):
        sg.contract("C[i,j] := x[i] * x[j]", x=pytest.importorskip("torch").ones(1).expand(1 << 28))


@pytest.mark.parametrize("form", [np.ma.asarray, list])
def test_a_mask_is_not_dropped_silently(form):
    with pytest.raises(sg.SemigemmError, match="mask"):
        sg.einsum("ik->i", form(np.ma.masked_less(A, 0)))


def test_an_output_whose_elements_overlap_is_refused():
    out = np.lib.stride_tricks.as_strided(np.zeros(5), (3, 5), (0, 8))
    with pytest.raises(sg.SemigemmError, match="share memory"):
        sg.matmul(A, B, out=out)
    assert not out.any()


def test_any_nonzero_byte_is_true(on_any):
    a, b = (np.array([byte], "u1").view(bool) for byte in (2, 1))
    assert on_any.einsum("k,k->", a, b, semiring="boolean")


@pytest.mark.parametrize("shape", [(0, 4, 5), (3, 4, 0), (0, 0, 0)], ids=str)
def test_an_empty_output(on_any, shape):
    assert on_any.matmul(np.ones(shape[:2]), np.ones(shape[1:]), semiring="max_plus").shape == shape[::2]


def test_an_empty_scatter(on_any):
    nothing = {"at": np.zeros(0, int), "w": np.zeros(0)}
    assert_same(on_any.contract("H[at[n]] += w[n]", H=np.ones(2), **nothing), [1, 1])
    assert_same(on_any.contract("H[at[n]] = w[n]", H=np.ones(2), **nothing), [1, 1])


OVERLAPS = {
    "transposed": ("out[i,j] = x[i,j]", lambda m: (m.T, m), lambda x: x),
    "shifted": ("out[i,j] = x[i,j]", lambda m: (m.ravel()[None, 1:], m.ravel()[None, :-1]), lambda x: x),
    "reversed": ("out[i,j] = x[i,j]", lambda m: (m[::-1], m), lambda x: x),
    "the same array, turned": ("out[i,j] = x[j,i]", lambda m: (m, m), np.transpose),
    "a column of the input": ("out[j] = x[i,j]", lambda m: (m[:, 0], m), lambda x: x.sum(0)),
    "squared": ("out[i,j] += x[i,k] * x[k,j]", lambda m: (m, m), lambda x: x + x @ x),
    "in a finaliser": ("out[i,j] = x[i,j] |> _ - x[j,i]", lambda m: (m, m), lambda x: x - x.T),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_inputs_are_read_before_the_output_is_written(on, name):
    text, views, formula = OVERLAPS[name]
    out, x = views(whole_numbers(1, 150, 150))
    expected = formula(x.copy())
    on.contract(text, out=out, x=x)
    assert_same(out, expected)


def test_small_matrices_in_place(on):
    a, b = whole_numbers(1, 300, 10, 10), whole_numbers(2, 10, 5, 300)
    expected = np.einsum("eik,kje->ije", a, b)
    assert_same(on.contract("B[i,j,e] = A[e,i,k] * B[k,j,e]", A=a, B=b), expected)


def test_a_scatter_into_its_own_index_array(on_any):
    at = np.array([1, 2, 0, 0])
    assert_same(on_any.contract("at[at[n]] += w[n]", at=at, w=np.full(4, 1000)), [2001, 1002, 1000, 0])


def test_a_repeated_call_notices_every_change_of_layout():
    program, x = sg.compile("y[j] := x[i,j]"), np.arange(4.0).reshape(2, 2)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float64, offset=1).reshape(2, 2)
    for other in x.T, x[:1], x[::-1], x.astype(">f8"), x.astype("i8"), unaligned, x.tolist(), x + 1:
        for operand in x, x, other, other:
            assert_same(program(x=operand), np.sum(operand, axis=0))
    program(x=x)
    for wrong in {"z": x}, {"x": x, "z": x}, {}:
        with pytest.raises(sg.NotationError):
            program(**wrong)
