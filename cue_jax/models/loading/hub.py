"""Finds a checkpoint's folder, downloading it if the name is not a local one.

The hub's clients wait without limit for some answers, and retry others for minutes. So two short questions come before
each download, which itself has no deadline.
"""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from etils import epath

from cue_jax import files
from cue_jax.errors import InputError, cause_of, causes, require
from cue_jax.models.loading import lora, sentence_transformers, tensor_files
from cue_jax.records import read_json

logger = logging.getLogger(__name__)

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_CONFIGS = ("config.json", lora.CONFIG)
_TOKENIZER = "tokenizer.json"
# A checkpoint loads without these, but differently, so a cached copy has to hold all that its repository has.
_SETTINGS = [
    *_CONFIGS,
    _TOKENIZER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    # What an export holds beside the weights.
    "calibration.json",
    "calibrators.safetensors",
    "plugin.safetensors",
    "novelty.safetensors",
    "rows.safetensors",
    "training_rows.json",
]
# `tokenizer.json` takes the place of these.
_VOCABULARIES = ["vocab.*", "merges.txt", "spiece.model", "spm.model", "sentencepiece.bpe.model"]
# Hardly any but top-level files: repositories often hold copies of the weights in other forms as well.
_WANTED = [*_SETTINGS, *_VOCABULARIES, *sentence_transformers.FILES, *tensor_files.SAFETENSORS.patterns, *lora.FILES]
_WANTED.append(sentence_transformers.POOLING_FILES)

# Seconds to wait for an answer.
WAIT = 10
WAIT_WITH_COPY = 4
# Seconds for which a cached copy serves after the hub has failed.
_PAUSE = 60
_RATE_LIMITED = 429
# The file that each kind of repository is asked for.
_FIRST_FILES = {"model": "config.json", "dataset": "README.md"}

# One command opens its model several times, and should wait only once.
_avoided_until: dict[str, float] = {}


class Source(NamedTuple):
    """Where a model's files are, and which version of them it is."""

    folder: epath.Path
    # The commit that was fetched, by its repository's name. A local folder has none.
    commits: Mapping[str, str]


def locate(name: files.PathLike) -> Source:
    """Find the folder of a local or a hub model. A hub name may end in @REVISION: a branch, a tag or a commit."""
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

    try:
        with _without_progress_bars():
            folder = _snapshot(name, repository, revision or None)
    except Exception as error:  # The errors of the hub and of its HTTP client share no base class.
        raise InputError(
            f"{name} is not a folder, and the Hugging Face hub did not provide it: {explain_error(error)}."
        ) from error
    # The cache names a snapshot's folder by its commit.
    return Source(folder, {repository: folder.name})


def without_revision(name: str) -> str:
    return name if files.as_path(name).exists() else name.partition("@")[0]


def current_commit(
    repository: str, kind: Literal["model", "dataset"], revision: str | None = None, *, has_copy: bool = False
) -> str | None:
    """The revision's commit, or None in offline mode. It raises the client's error if a download would fail."""
    import huggingface_hub.errors

    wait = WAIT_WITH_COPY if has_copy else WAIT
    try:
        commit = huggingface_hub.HfApi().repo_info(repository, repo_type=kind, revision=revision, timeout=wait).sha
    except huggingface_hub.errors.OfflineModeIsEnabled:
        return None
    # Files have a rate limit of their own, and a gated repository shows its description to anyone.
    address = huggingface_hub.hf_hub_url(repository, _FIRST_FILES[kind], repo_type=kind, revision=commit)
    try:
        huggingface_hub.get_hf_file_metadata(address, timeout=wait)
    except huggingface_hub.errors.HfHubHTTPError as error:
        # The repository need not have this file.
        if isinstance(error, huggingface_hub.errors.GatedRepoError) or error.response.status_code == _RATE_LIMITED:
            raise
    return commit


def settle_for_cache(name: str, error: Exception) -> None:
    """Say that the cached copy is used, and leave the hub alone for a while."""
    import huggingface_hub

    if not huggingface_hub.is_offline_mode():
        logger.info("Using the cached %s, as the Hugging Face hub did not provide it: %s.", name, explain_error(error))
        _avoided_until[name] = time.monotonic() + _PAUSE


def is_avoided(name: str) -> bool:
    """Whether the hub failed to provide this a short while ago."""
    return name in _avoided_until and time.monotonic() < _avoided_until[name]


def explain_error(error: BaseException) -> str:
    """What went wrong and what to do, then the client's own words."""
    import huggingface_hub.errors

    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    for cause in causes(error):
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(cause, huggingface_hub.errors.GatedRepoError):
            return f"it is gated. Ask for access on its page, and {log_in} ({cause_of(cause)})"
        if status == _RATE_LIMITED:
            return f"its rate limit was reached. Try again later or, for a higher limit, {log_in} ({cause_of(cause)})"
        # The client's HTTP library, and so the class of a timeout, depends on its version.
        if type(cause).__name__.endswith(("Timeout", "ConnectError")):
            endpoint = huggingface_hub.constants.ENDPOINT
            return f"{endpoint} did not answer. Check the connection and any proxy, and try again ({cause_of(cause)})"
    return cause_of(error)


def _snapshot(name: str, repository: str, revision: str | None) -> epath.Path:
    """The hub's current version or, if the hub does not give it, the cached one."""
    cached = _cached(repository, revision)
    if cached is not None and is_avoided(name):
        return cached
    if cached is None:
        logger.info("Fetching %s from the Hugging Face hub.", name)
    try:
        commit = current_commit(repository, "model", revision, has_copy=cached is not None)
        if cached is not None and commit not in (None, cached.name):
            logger.info("Fetching a newer %s from the Hugging Face hub.", name)
        return _download(repository, revision)
    except Exception as error:  # The client's errors share no base class.
        if cached is None:
            raise
        settle_for_cache(name, error)
        return cached


def _download(repository: str, revision: str | None) -> epath.Path:
    import huggingface_hub

    folder = epath.Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=_WANTED))
    # Other forms of the weights are fetched only for want of safetensors.
    for form in tensor_files.forms()[1:]:
        if (folder / "config.json").exists() and tensor_files.form_in(folder) is None:
            huggingface_hub.snapshot_download(repository, revision=folder.name, allow_patterns=form.patterns)
    return folder


def _cached(repository: str, revision: str | None) -> epath.Path | None:
    """The cached snapshot, if it has all that is needed. Another library may have fetched fewer files."""
    import huggingface_hub.errors

    paths = (huggingface_hub.try_to_load_from_cache(repository, config, revision=revision) for config in _CONFIGS)
    folder = next((epath.Path(path).parent for path in paths if isinstance(path, str)), None)
    if folder is None:
        return None
    form = tensor_files.form_in(folder)
    if form is None and not any((folder / name).exists() for name in lora.FILES):
        return None
    needed = list(_SETTINGS)
    if form is not None and not (folder / form.name).exists():
        needed += form.patterns[1:]
    if not (folder / _TOKENIZER).exists():
        needed += _VOCABULARIES
    if not _is_bare_encoder(folder):
        needed += sentence_transformers.FILES
    try:
        # The client compares the snapshot with the repository's list of files, if it has kept that.
        huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=needed, local_files_only=True)
    except huggingface_hub.errors.LocalEntryNotFoundError:
        return None
    return folder


def _is_bare_encoder(folder: epath.Path) -> bool:
    """Whether the checkpoint has no classifier. It can be trained without sentence-transformers' files."""
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    return any(str(name).endswith(("Model", "ForMaskedLM")) for name in config.get("architectures") or ())


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    import huggingface_hub.utils

    had_bars = not huggingface_hub.utils.are_progress_bars_disabled()
    huggingface_hub.utils.disable_progress_bars()
    try:
        yield
    finally:
        if had_bars:
            huggingface_hub.utils.enable_progress_bars()
