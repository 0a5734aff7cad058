"""Finds a checkpoint's folder, downloading it if the name is not a local one."""

import logging
import os
from collections.abc import Mapping
from typing import NamedTuple

from etils import epath

from cue_jax import files
from cue_jax.errors import InputError, cause_of, require
from cue_jax.models import lora, weight_files

logger = logging.getLogger(__name__)

_CONFIGS = ("config.json", lora.CONFIG)
# Top-level files only: repositories often hold copies of the weights in other forms as well.
_NEEDED = [
    *_CONFIGS,
    *weight_files.SAFETENSORS.patterns,
    *lora.FILES,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    # What an export holds beside the weights.
    "calibration.json",
    "calibrators.safetensors",
    "plugin.safetensors",
    "novelty.safetensors",
    "rows.safetensors",
    "training_rows.json",
]


class Source(NamedTuple):
    folder: epath.Path
    # The commit that was fetched, by its repository's name. A local folder has none.
    commits: Mapping[str, str]


def locate(name: files.PathLike) -> Source:
    """A hub name may end in @REVISION: a branch, a tag or a commit."""
    name = os.fspath(name)
    require(name.strip(), "The model's name is empty.")
    folder = files.as_path(name)
    if folder.exists():
        require(folder.is_dir(), f"{name} is a file; a model is a folder or a name on the Hugging Face hub.")
        return Source(folder, {})
    repository, at, revision = name.partition("@")
    looks_local = name.startswith((".", "/", "~")) or repository.count("/") > 1
    require(not looks_local, f"There is no folder {name}.")
    require(revision or not at, f"{name} ends in @, which a branch, a tag or a commit has to follow.")

    import huggingface_hub.utils

    def download(patterns: list[str], revision: str | None) -> epath.Path:
        return epath.Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))

    had_bars = not huggingface_hub.utils.are_progress_bars_disabled()
    try:
        cached = (
            huggingface_hub.try_to_load_from_cache(repository, own, revision=revision or None) for own in _CONFIGS
        )
        if not any(isinstance(path, str) for path in cached):
            logger.info("Fetching %s from the Hugging Face hub.", name)
        huggingface_hub.utils.disable_progress_bars()
        # The cache names a snapshot's folder by its commit.
        folder = download(_NEEDED, revision or None)
        for form in weight_files.forms()[1:]:
            if (folder / "config.json").exists() and weight_files.form_in(folder) is None:
                download(form.patterns, folder.name)
        return Source(folder, {repository: folder.name})
    except Exception as error:  # The errors of the hub and of its HTTP client share no base class.
        raise InputError(
            f"{name} is not a folder, and the Hugging Face hub did not provide it: {cause_of(error)}."
        ) from error
    finally:
        if had_bars:
            huggingface_hub.utils.enable_progress_bars()


def without_revision(name: str) -> str:
    return name if files.as_path(name).exists() else name.partition("@")[0]
