"""Safetensors files, whole or sharded, as NumPy arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from jax.typing import ArrayLike

from cue_jax import files
from cue_jax.errors import InputError, require
from cue_jax.models.config_schema import ShardIndex
from cue_jax.stored import read_json

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}
# Counts from 0 and zeros, which older versions of transformers saved.
_BUFFERS = ("position_ids", "token_type_ids")


def read_arrays(path: epath.Path) -> dict[str, np.ndarray]:
    """In their own types."""
    return _read(path, safetensors.numpy.load)


def _read(path: epath.Path, parse: Callable[[bytes], Any]) -> Any:
    require(path.exists(), f"{path} is missing.")
    try:
        return parse(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file: {error}.") from error


def read_tensors(path: epath.Path) -> dict[str, np.ndarray]:
    """As float32."""
    stored = [(name, view) for name, view in _read(path, safetensors.deserialize) if not name.endswith(_BUFFERS)]
    for name, view in stored:
        require(view["dtype"] in _FLOATS, f"{path}: {name} is of type {view['dtype']}; only float weights are read.")
    return {
        name: np.frombuffer(view["data"], _FLOATS[view["dtype"]]).reshape(view["shape"]).astype(np.float32, copy=False)
        for name, view in stored
    }


def write_tensors(path: epath.Path, tensors: Mapping[str, ArrayLike]) -> None:
    arrays = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    files.write_bytes(path, safetensors.numpy.save(arrays, metadata={"format": "pt"}))


def shard_names(folder: epath.Path) -> list[str]:
    names = sorted(set(read_json(folder / INDEX, ShardIndex)["weight_map"].values()))
    for name in names:
        require(epath.Path(name).name == name, f"{folder / INDEX} names {name!r}, outside its folder.")
    return names


def read_weights(folder: epath.Path, source: str) -> dict[str, np.ndarray]:
    if (folder / WEIGHTS).exists():
        return read_tensors(folder / WEIGHTS)
    require(
        (folder / INDEX).exists(),
        f"{source} has no {WEIGHTS}. Pickled weights (pytorch_model.bin) are not read, as loading them "
        "can run code; `save_pretrained` in transformers converts them.",
    )
    return {name: value for shard in shard_names(folder) for name, value in read_tensors(folder / shard).items()}
