"""The file format of `torch.save`, for plain data and NumPy arrays.

Importing torch takes longer than training a run on the compiled backend, in every worker of
every stage. The format is a zip file of one pickle and each tensor's raw bytes.
"""

import io
import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

STORAGES = {
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "HalfStorage": "float16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
}
_STORAGE_OF = {np.dtype(dtype): name for name, dtype in STORAGES.items()}


def save(content: Any) -> bytes:
    """Arrays load as tensors, also with `weights_only`. Equal content gives equal bytes."""
    arrays: list[np.ndarray] = []
    members = {"data.pkl": pickle.PROTO + b"\x02" + _pickled(content, arrays) + pickle.STOP}
    members |= {"byteorder": b"little", "version": b"3\n"}
    members |= {f"data/{key}": array.tobytes() for key, array in enumerate(arrays)}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
    return file.getvalue()


def _pickled(value: Any, arrays: list[np.ndarray]) -> bytes:
    def each(*items: Any) -> bytes:
        return b"".join(_pickled(item, arrays) for item in items)

    if isinstance(value, np.ndarray):
        arrays.append(value)
        strides = tuple(int(np.prod(value.shape[axis + 1 :])) for axis in range(value.ndim))
        kind = f"ctorch\n{_STORAGE_OF[value.dtype]}\n".encode()
        storage = b"(" + each("storage") + kind + each(str(len(arrays) - 1), "cpu", value.size)
        layout = each(0, value.shape, strides, False) + b"ccollections\nOrderedDict\n)R"
        return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"tQ" + layout + b"tR"
    if isinstance(value, Mapping):
        return b"}(" + each(*(item for pair in value.items() for item in pair)) + b"u"
    if isinstance(value, tuple):
        return b"(" + each(*value) + b"t"
    if isinstance(value, list):
        return b"](" + each(*value) + b"e"
    return pickle.dumps(value.item() if isinstance(value, np.generic) else value, 2)[2:-1]


class _Reader(pickle.Unpickler):
    """This reader builds only plain data and arrays, and refuses any other code."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._folder = archive, archive.namelist()[0].partition("/")[0]
        super().__init__(io.BytesIO(archive.read(f"{self._folder}/data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        known = {("torch", storage): dtype for storage, dtype in STORAGES.items()}
        built = {
            ("torch._utils", "_rebuild_tensor_v2"): _array,
            ("collections", "OrderedDict"): dict,
        }
        return {**known, **built}[module, name]

    def persistent_load(self, storage: Any) -> np.ndarray:
        _, dtype, key, *_ = storage
        return np.frombuffer(self._archive.read(f"{self._folder}/data/{key}"), np.dtype(str(dtype)))


def _array(storage: np.ndarray, offset: int, shape: Any, strides: Any, *_: Any) -> np.ndarray:
    size = storage.itemsize  # NumPy checks that the view lies within the storage
    return np.ndarray(shape, storage.dtype, storage, offset * size, [size * s for s in strides])


def load(data: bytes) -> Any:
    """Tensors come back as read-only arrays. Raises BadZipFile if the bytes are damaged."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return _Reader(archive).load()
