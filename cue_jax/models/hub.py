"""Finds a checkpoint's folder, downloading it if the name is not a local one."""

import logging
import os

from etils import epath

from cue_jax import files
from cue_jax.errors import InputError, cause_of, require

logger = logging.getLogger(__name__)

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
    # So that an adapter is noticed, and an export keeps what cue_jax wrote beside the weights.
    "adapter_config.json",
    "calibration.json",
    "calibrators.safetensors",
    "plugin.safetensors",
    "novelty.safetensors",
    "rows.safetensors",
    "training_rows.json",
]


def locate(name: files.PathLike) -> epath.Path:
    name = os.fspath(name)
    require(name.strip(), "The model's name is empty.")
    folder = files.as_path(name)
    if folder.exists():
        require(folder.is_dir(), f"{name} is a file; a model is a folder or a name on the Hugging Face hub.")
        return folder
    looks_local = name.startswith((".", "/", "~")) or name.count("/") > 1
    require(not looks_local, f"There is no folder {name}.")

    import huggingface_hub.utils

    had_bars = not huggingface_hub.utils.are_progress_bars_disabled()
    try:
        if not isinstance(huggingface_hub.try_to_load_from_cache(name, "config.json"), str):
            logger.info("Fetching %s from the Hugging Face hub.", name)
        huggingface_hub.utils.disable_progress_bars()
        return epath.Path(huggingface_hub.snapshot_download(name, allow_patterns=_NEEDED))
    except Exception as error:  # The errors of the hub and of its HTTP client share no base class.
        raise InputError(
            f"{name} is not a folder, and the Hugging Face hub did not provide it: {cause_of(error)}."
        ) from error
    finally:
        if had_bars:
            huggingface_hub.utils.enable_progress_bars()
