"""Tensors from a folder of safetensors files. No other weight format is ever opened."""

from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from inferprof.errors import InputError
from inferprof.system.paths import protect

_DTYPES = ("BF16", "F16", "F32")


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        # It teaches numpy the bfloat16 that safetensors asks for, and is slow to import.
        import ml_dtypes  # noqa: F401

        self._folder = folder
        self._file_of_tensor: dict[str, Any] = {}
        for path in _weight_files(folder):
            try:
                file: Any = safe_open(path, framework="numpy")
            except (SafetensorError, OSError) as error:
                raise InputError(f"{path}: cannot be read ({error}). Download it again.") from None
            self._file_of_tensor |= dict.fromkeys(file.keys(), file)

    def __contains__(self, name: str) -> bool:
        return name in self._file_of_tensor

    def read(self, name: str, *shape: int) -> NDArray[Any]:
        """A tensor in its stored type. The kernels rely on its having exactly this shape."""
        if name not in self:
            raise InputError(f"{self._folder}: the weights lack {name}. Download them again.")
        file = self._file_of_tensor[name]
        stored = file.get_slice(name)
        if stored.get_dtype() not in _DTYPES or tuple(stored.get_shape()) != shape:
            raise InputError(
                f"{self._folder}: {name} is {stored.get_dtype()} {stored.get_shape()}, but "
                f"config.json calls for {list(shape)} in one of {', '.join(_DTYPES)}."
            )
        tensor: NDArray[Any] = file.get_tensor(name)
        return tensor


def _weight_files(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.is_file():
        return [whole]
    if not index.is_file():
        raise InputError(
            f"{folder} has no {whole.name}. Convert the weights: pickles such as "
            "pytorch_model.bin can run code, and are never loaded."
        )
    try:
        protect([index])
        names = msgspec.json.decode(index.read_bytes(), type=_ShardIndex).weight_map.values()
    except msgspec.DecodeError as error:
        raise InputError(f"{index}: {error}.") from None
    return [folder / Path(name).name for name in sorted(set(names))]
