"""Finds a checkpoint's folder, downloading it if the name is not a local one."""

import os

from etils import epath

from cue_jax import files
from cue_jax.errors import InputError, require

# Top-level files only: repositories often hold ONNX, TensorFlow and pickled copies as well.
_NEEDED = [
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "spiece.model",
]


def locate(name: files.PathLike) -> epath.Path:
    folder = files.as_path(name)
    if folder.exists():
        require(folder.is_dir(), f"{name} is a file; a model is a folder or a name on the Hugging Face hub.")
        return folder
    name = os.fspath(name)
    looks_local = name.startswith((".", "/", "~")) or name.count("/") > 1
    require(not looks_local, f"There is no folder {name}.")

    import huggingface_hub

    try:
        with huggingface_hub.utils.disable_progress_bars() if _is_cached(name) else _nothing():
            return epath.Path(huggingface_hub.snapshot_download(name, allow_patterns=_NEEDED))
    except Exception as error:
        raise InputError("x") from error
