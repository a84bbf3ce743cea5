"""The stream that a user gives as `stream=`."""

import sys
from dataclasses import dataclass, field
from typing import Any

from semigemm.errors import DeviceError


@dataclass(frozen=True)
class Stream:
    """A CUDA stream's handle, with the user's object: CuPy and Numba destroy a stream when that is dropped.

    PyTorch makes a new object each time it is asked for a stream, so only the object's type is compared.
    """

    handle: int
    kind: type
    owner: Any = field(compare=False, repr=False)

    @classmethod
    def of(cls, given: Any) -> "Stream":
        """Takes a CuPy, PyTorch, Numba or cuda.core stream, or a handle."""
        handle = _handle(given)
        if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
            raise DeviceError(f"stream must be a CUDA stream or its integer handle, not {given!r}")
        return cls(int(handle), type(given), given)

    def __cuda_stream__(self) -> tuple[int, int]:
        """The version of the CUDA stream protocol, and the handle."""
        return 0, self.handle


def _handle(given: Any) -> Any:
    if hasattr(given, "__cuda_stream__"):
        return given.__cuda_stream__()[1]
    torch = sys.modules.get("torch")
    if torch and isinstance(given, torch.Stream) and given.device.type == "cuda":
        return torch.cuda.Stream(
            stream_id=given.stream_id, device_index=given.device_index, device_type=given.device_type
        ).cuda_stream
    return getattr(given, "ptr", given)
