"""Read what `torch.save` wrote, in its zip or its original format, without PyTorch and running no code.

A pickle runs code through the names that it imports. Here no name is imported: each resolves to a placeholder.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": jnp.bfloat16,
    "torch.LongStorage": "<i8",
}


class Placeholder:
    """An inert substitute for an object of any other class. It records the name, arguments and state."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None: ...

    def extend(self, items: Any) -> None: ...


@dataclass(frozen=True)
class _Storage:
    key: str
    kind: str
    size: int

    @property
    def dtype(self) -> np.dtype:
        if self.kind not in _STORAGE_DTYPES:
            raise ValueError(f"tensors of {self.kind} are not supported")
        return np.dtype(_STORAGE_DTYPES[self.kind])


@dataclass(frozen=True)
class LazyTensor:
    """A tensor that stays in the file until `read_array`, since most of a checkpoint is never needed."""

    read_storage: Callable[[str], bytes]
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read_array(self) -> np.ndarray:
        dtype, data = self.storage.dtype, self.read_storage(self.storage.key)
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, data, self.offset * dtype.itemsize, strides)  # checks its bounds


@contextmanager
def open_torch_file(path: Path) -> Iterator[Any]:
    """Yield the saved object, as plain containers of numbers, text, `LazyTensor` and `Placeholder`."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        yield _load_zip_format(zipfile.ZipFile(file)) if is_zip else _load_legacy_format(file)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """A saved dictionary of tensors."""
    with open_torch_file(path) as tensors:
        return {name: tensor.read_array() for name, tensor in tensors.items()}


def _load_zip_format(archive: zipfile.ZipFile) -> Any:
    """Load the zip format: one directory with the pickle and a file for each storage."""
    directory = archive.namelist()[0].partition("/")[0]
    if f"{directory}/byteorder" in archive.namelist() and archive.read(f"{directory}/byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    with archive.open(f"{directory}/data.pkl") as file:
        return _Unpickler(file, lambda key: archive.read(f"{directory}/data/{key}"), {}).load()


def _load_legacy_format(file: IO[bytes]) -> Any:
    """Five pickles are followed by each storage, as an 8-byte length and its values."""
    storages: dict[str, _Storage] = {}
    data: dict[str, bytes] = {}

    def load_next_pickle() -> Any:
        return _Unpickler(file, lambda key: data[key], storages).load()

    if load_next_pickle() != _MAGIC_NUMBER:
        raise ValueError("it was not written by torch.save")
    _version, _system, saved, keys = (load_next_pickle() for _ in range(4))
    for key in keys:
        file.read(8)
        data[key] = file.read(storages[key].size * storages[key].dtype.itemsize)
    return saved


def _decode_numpy_scalar(dtype: Placeholder, data: Any) -> Any:
    """A float, which protocol 2 stores as a call that encodes its bytes from text. Other scalars are dropped."""
    if dtype.arguments[0] not in ("f4", "f8"):
        return None
    raw = data if isinstance(data, bytes) else data.arguments[0].encode("latin1")
    return np.frombuffer(raw, f"<{dtype.arguments[0]}").item()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], read_storage: Callable[[str], bytes], storages: dict[str, _Storage]) -> None:
        super().__init__(file)
        self._read_storage, self._storages = read_storage, storages

    def find_class(self, module: str, name: str) -> Any:
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return OrderedDict
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda *fields: LazyTensor(self._read_storage, *fields[:4])
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
            case "numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar":
                return _decode_numpy_scalar
        return type("Placeholder", (Placeholder,), {"name": f"{module}.{name}"})

    def persistent_load(self, pid: Any) -> _Storage:
        _, kind, key, _device, size, *_ = pid
        return self._storages.setdefault(key, _Storage(key, kind.name, size))
