"""Each library's arrays and streams on a real GPU."""

import gc
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import semigemm as sg
from tests.devices import assert_same
from tests.runtime.test_libraries import EXPECTED, TERMS, A, B, Exporter, on_jax, product

pytestmark = pytest.mark.gpu


def gpu_library(name):
    """How to copy a NumPy array there and back."""
    if name == "cupy":
        import cupy

        return cupy.asarray, cupy.asnumpy
    if name == "numba":
        from numba import cuda

        return cuda.to_device, lambda array: array.copy_to_host()
    if name == "jax":
        return lambda array: on_jax(array, "cuda"), np.asarray
    return lambda array: torch.tensor(array, device="cuda"), lambda tensor: tensor.cpu().numpy()


def late_copy(array, stream):
    """A tensor of zeros, into which the stream will copy the array in about a tenth of a second."""
    source = torch.tensor(array, device="cuda")
    late = torch.zeros_like(source)
    product()(A=source, B=torch.tensor(B, device="cuda"))  # so that the call under test compiles nothing
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        late.copy_(source)
    source.record_stream(stream)
    return late


def interface_only(tensor, stream=None):
    interface = {**tensor.__cuda_array_interface__, "version": 3, "stream": stream}
    return SimpleNamespace(__cuda_array_interface__=interface, owner=tensor)


GPU_LIBRARIES = ["cupy", "torch", "jax", "numba"]


def test_numpy_arrays_go_to_the_gpu_and_back():
    result = product(device="cuda")(A=A, B=B)
    assert type(result) is np.ndarray
    assert_same(result, EXPECTED)


@pytest.mark.parametrize("name", GPU_LIBRARIES)
def test_the_same_kind_comes_out_on_the_gpu(name):
    there, back = gpu_library(name)
    a, b = there(A), there(B)
    values, indices = product().arg(A=a, B=b)
    assert type(values) is type(indices["k"]) is type(a)
    assert_same(back(values), EXPECTED, "float32")
    assert_same(back(indices["k"]), TERMS.argmax(1), "int64")
    assert_same(back(sg.einsum("ik,kj->ij", a, b, order="F", semiring="max_plus")), EXPECTED)
    assert_same(back(sg.einsum("ik->", a, semiring="max_plus")), A.max())
    assert back(product()(A=there(A[:0]), B=b)).shape == (0, 4)


@pytest.mark.parametrize("name", GPU_LIBRARIES)
def test_kernels_are_given_the_arrays_themselves(name, monkeypatch):
    from semigemm.runtime.executable import Executable

    (there, _), seen, run = gpu_library(name), {}, Executable.__call__
    monkeypatch.setattr(
        Executable, "__call__", lambda self, frame: seen.update(frame.addresses) or run(self, frame)
    )
    a, b = there(A), there(B)
    result = product()(A=a, B=b)
    assert {array.__cuda_array_interface__["data"][0] for array in (a, b, result)} == set(seen.values())


@pytest.mark.parametrize("name", ["cupy", "torch", "numba"])
def test_writing_into_a_device_array(name):
    there, back = gpu_library(name)
    C = there(np.full_like(EXPECTED, np.nan))
    assert sg.matmul(there(A), there(B), out=C, semiring="max_plus") is C
    assert_same(back(C), EXPECTED)


@pytest.mark.parametrize("by_option", [False, True])
@pytest.mark.parametrize("name", ["cupy", "torch", "numba"])
def test_the_callers_stream_is_followed(name, by_option):
    import cupy
    from numba import cuda

    own = cupy.cuda.Stream(non_blocking=True)
    side, (there, back) = torch.cuda.ExternalStream(own.ptr), gpu_library(name)
    b, late = there(B), late_copy(A, side)
    torch.cuda.default_stream().synchronize()
    if name == "numba":
        stream = cuda.external_stream(own.ptr)
        a = cuda.as_cuda_array(interface_only(late), sync=False)
        result = product(stream=stream)(A=a, B=b) if by_option else product()(A=a.bind(stream), B=b)
        assert result.__cuda_array_interface__["stream"] == own.ptr
    else:
        a = late if name == "torch" else cupy.asarray(interface_only(late))
        if by_option:
            result = product(stream=side if name == "torch" else own)(A=a, B=b)
        else:
            with torch.cuda.stream(side) if name == "torch" else own:
                result = product()(A=a, B=b)
    side.synchronize()
    assert_same(back(result), EXPECTED)


@pytest.mark.parametrize("name", ["cupy", "jax", "numba"])
def test_mixed_libraries_wait_for_each_other(name):
    (there, back), side = gpu_library(name), torch.cuda.Stream()
    b = there(B)
    product()(B=b, A=torch.tensor(A, device="cuda"))  # JAX compiles its allocation
    late = late_copy(A, side)
    with torch.cuda.stream(side):
        result = product()(B=b, A=late)
    assert type(result) is type(b)
    assert_same(back(result), EXPECTED)
    with pytest.raises(sg.DeviceError, match="one device"):
        product()(A=A, B=b)


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_any_exporter_on_the_gpu(protocol):
    import cupy

    side, b = torch.cuda.Stream(), torch.tensor(B, device="cuda")
    late = late_copy(A, side)
    with torch.cuda.stream(side):
        a = Exporter(late) if protocol == "dlpack" else interface_only(late, side.cuda_stream)
        result = product()(A=a, B=Exporter(b))
    assert_same(cupy.asarray(result).get(), EXPECTED)
    assert_same(torch.from_dlpack(result).cpu(), EXPECTED)
    assert_same(jnp.from_dlpack(result), EXPECTED)


@pytest.mark.filterwarnings("error:ExternalStream is deprecated")
@pytest.mark.parametrize("name", ["cupy", "numba"])
def test_a_stream_outlives_the_users_reference(name):
    import cupy
    from numba import cuda

    there, back = gpu_library(name)
    a, b, stream = there(A), there(B), cupy.cuda.Stream() if name == "cupy" else cuda.stream()
    program, alive = product(stream=stream), weakref.ref(stream)
    del stream
    gc.collect()
    result = program(A=a, B=b)
    alive().synchronize()
    del program
    gc.collect()
    assert name == "cupy" or alive() is not None  # Numba's result is bound to it
    assert_same(back(result), EXPECTED)


def test_a_device_agnostic_pytorch_stream():
    generic, b = torch.Stream(device="cuda"), torch.tensor(B, device="cuda")
    side = torch.cuda.Stream(
        stream_id=generic.stream_id, device_index=generic.device_index, device_type=generic.device_type
    )
    late = late_copy(A, side)
    result = product(stream=generic)(A=late, B=b)
    side.synchronize()
    assert_same(result.cpu(), EXPECTED)


def test_copies_of_negated_views_are_made_on_the_stream():
    side, b = torch.cuda.Stream(), torch.tensor(B, device="cuda")
    out, write = torch.zeros(3, 4, device="cuda"), product("C[i,j] = A[i,k] * B[k,j]", stream=side)
    write(A=torch._neg_view(torch.tensor(A, device="cuda")), B=b, C=torch._neg_view(out))  # to compile it
    late = late_copy(-A, side)
    write(A=torch._neg_view(late), B=b, C=torch._neg_view(out))
    torch.cuda.synchronize()
    assert_same(out.cpu(), -EXPECTED)


def test_jax_results_on_the_gpu_are_committed_if_an_operand_is():
    mesh = jax.make_mesh((1,), ("x",))
    for rows, context in enumerate([nullcontext, jax.disable_jit, lambda: jax.set_mesh(mesh)], start=1):
        for a in (jnp.asarray(A[:rows]), on_jax(A[:rows], "cuda")):
            b = jnp.asarray(B)
            with context():
                results = product()(B=b, A=a), sg.einsum("ik,kj", a, b, order="F", semiring="max_plus")
            for result in results:
                assert (result.devices(), result.committed) == (a.devices(), a.committed)
                assert_same(result, EXPECTED[:rows])


def test_managed_memory_by_dlpack():
    import cupy

    a = cupy.ndarray(A.shape, A.dtype, cupy.cuda.malloc_managed(A.nbytes))
    a.set(A)
    assert_same(cupy.asarray(product()(A=Exporter(a), B=Exporter(cupy.asarray(B)))).get(), EXPECTED)


def test_autocast_on_the_gpu():
    a, b = torch.tensor(A, device="cuda"), torch.tensor(B, device="cuda")
    with torch.autocast("cuda"):
        result, expected = sg.matmul(a, b), a @ b
        assert sg.matmul(a.cpu(), b.cpu()).dtype == torch.float32
    assert result.dtype == torch.float16
    assert torch.equal(result, expected)
