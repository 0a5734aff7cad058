"""A run's identity: what has to be the same for a command to go on in a folder that it wrote earlier."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.calibration.calibrators.base import Calibrator
from cue_jax.calibration.settings import Settings
from cue_jax.data.examples import Examples
from cue_jax.data.groups import count
from cue_jax.data.partitions import renumbered
from cue_jax.data.splits import SPLITS
from cue_jax.methods.objective import Objective
from cue_jax.methods.plugin import Plugin
from cue_jax.models import tokenizer
from cue_jax.models.families import SENTENCE_ENCODER_FILE
from cue_jax.models.loading import lora, tensor_files, weights
from cue_jax.models.loading.checkpoint import Checkpoint
from cue_jax.models.network import Network
from cue_jax.records import Json
from cue_jax.runs.migrations import CURRENT, Conventions, migrated_calibration

# JSON values by name. They are only ever compared, or shown where they differ.
Identity = dict[str, object]

# Settings that change no result.
NO_EFFECT = ("logging", "rematerialize")
# The rows' fingerprints stand for the other two, so data files may move.
FREE_TO_CHANGE = (*NO_EFFECT, "data", "reading")
# Saving a model again changes these keys of its config, and nothing that it computes.
_PROVENANCE = ("_name_or_path", "transformers_version")
_KEPT_ROWS = "the rows kept with the calibration"


def of_splits(splits: Mapping[str, Examples]) -> dict[str, str | None]:
    return {name: splits[name].fingerprint() if name in splits else None for name in SPLITS}


def of_groups(examples: Examples) -> Identity:
    return {"groups": f"{count(examples.groups):,} groups, sha256 {_array_hash(renumbered(examples.groups))[:16]}"}


def of_checkpoint(checkpoint: Checkpoint, conventions: Conventions) -> dict[str, str]:
    """The hashes of a model to start training from. Its files outlast an upgrade of the libraries that read them."""
    if not conventions.hashes_whole_model:
        return {"weights": _sampled_weights(checkpoint)}
    adapter = checkpoint.adapter
    folders = [checkpoint.folder, adapter.path.parent] if adapter else [checkpoint.folder]
    text_settings = [folder / name for folder in folders for name in (*tokenizer.FILES, SENTENCE_ENCODER_FILE)]
    return {
        "weights": _hash(map(files.digest, _weight_files(checkpoint))),
        "model_config": _config_hash(checkpoint.config),
        "tokenizer": _hash(files.digest(path) for path in text_settings if path.exists()),
    }


def of_network(network: Network, conventions: Conventions) -> dict[str, str]:
    """The hashes of a model in memory, whose folder may have changed or gone since it was loaded."""
    checkpoint, tokenizer = network.checkpoint, network.tokenizer
    if not conventions.hashes_whole_model:
        return {"weights": _sampled_weights(checkpoint)}
    tensors = weights.named_tensors(network.classifier, checkpoint)
    return {
        "weights": _hash(f"{name} {_array_hash(tensors[name])}" for name in sorted(tensors)),
        # The classes' names are a part of the rows' fingerprint.
        "model_config": _config_hash(checkpoint.for_labels(()).config),
        "tokenizer": _hash([tokenizer.standalone(), str(tokenizer.has_segments)]),
    }


def of_encoder(network: Network) -> dict[str, str]:
    """The hashes of a model in memory, but for its head's weights."""
    headless = jax.tree.map(lambda weight: weight, network.classifier)
    del headless.head
    return of_network(network.with_classifier(headless), CURRENT)


def of_settings(settings: Settings, data: str) -> Identity:
    """What `calibrate` was asked for, with the fingerprint of its `data`."""
    asked: Identity = {"calibrator": describe(settings.calibrator), "seed": settings.seed}
    return asked | describe(settings.guarantees) | {"data": data}


def of_calibration(calibration: Json) -> str:
    """The hash of a calibration, as it is stored. What its seed and dtype decided is in its other fields."""
    return digest({key: value for key, value in calibration.items() if key not in ("seed", "dtype", "bins")})


def of_kept_rows(checksum: str) -> str:
    """What stands for the data where new rules are set on the rows that a calibration kept."""
    return f"{_KEPT_ROWS} {checksum}"


def of_earlier_run(identity: Identity, calibration: Json) -> Identity:
    """An earlier release's identity, with its hash of a calibration made again from the one that the run reports."""
    calibration = migrated_calibration(calibration)
    if "calibration" in identity:
        return identity | {"calibration": of_calibration(calibration)}
    if str(identity["data"]).startswith(_KEPT_ROWS):
        return identity | {"data": of_kept_rows(calibration["kept_rows"]["sha256"])}
    return identity


def logits_fingerprint(logits: np.ndarray) -> str:
    return hashlib.sha256(logits.tobytes()).hexdigest()[:16]


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """What changed between two identities, in words. A setting that only one of them has is no change."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return [] if old == new else [f"{name} was {_brief(old)} and is now {_brief(new)}"]
    if old.get("kind") != new.get("kind"):
        return differences(old.get("kind"), new.get("kind"), name)
    changes = []
    for key in old:
        if key in new:
            changes += differences(old[key], new[key], f"{name}.{key}" if name else key)
    return changes


def describe(settings: Any) -> Any:
    """Settings as JSON values. A method also records its class's name."""
    if not dataclasses.is_dataclass(settings):
        return json.loads(json.dumps(settings, default=repr))
    names = [field.name for field in dataclasses.fields(settings) if not field.metadata.get("derived")]
    return _kind_of(settings) | {name: describe(getattr(settings, name)) for name in names}


def changed(settings: Any) -> Any:
    """The settings that are not at their defaults, so that a field added by a later release changes nothing."""
    if not dataclasses.is_dataclass(settings):
        return describe(settings)
    names = [field.name for field in dataclasses.fields(settings) if getattr(settings, field.name) != field.default]
    return _kind_of(settings) | {name: changed(getattr(settings, name)) for name in names}


def digest(content: Any) -> str:
    """A short name for JSON values."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def _kind_of(settings: object) -> dict[str, str]:
    return {"kind": type(settings).__name__} if isinstance(settings, Objective | Plugin | Calibrator) else {}


def _brief(value: Any) -> str:
    return repr(value.get("kind", value) if isinstance(value, Mapping) else value)


def _array_hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()[:16]


def _config_hash(config: Mapping[str, object]) -> str:
    settings = {key: value for key, value in config.items() if key not in _PROVENANCE}
    return _hash([json.dumps(settings, sort_keys=True)])


def _weight_files(checkpoint: Checkpoint) -> list[epath.Path]:
    folder, adapter = checkpoint.folder, checkpoint.adapter
    form = tensor_files.form_in(folder) or tensor_files.SAFETENSORS
    paths = [path for pattern in form.patterns for path in sorted(folder.glob(pattern))]
    return [*paths, adapter.path, adapter.path.with_name(lora.CONFIG)] if adapter else paths


def _sampled_weights(checkpoint: Checkpoint) -> str:
    """All that folders of the earlier formats know of their model, and so all that can be compared."""
    sampled = hashlib.sha256()
    form = tensor_files.form_in(checkpoint.folder) or tensor_files.SAFETENSORS
    paths = sorted(checkpoint.folder.glob(form.name.replace(".", "*.")))
    if adapter := checkpoint.adapter:
        paths += [adapter.path, adapter.path.with_name(lora.CONFIG)]
    for path in paths:
        with path.open("rb") as stream:
            for offset in np.linspace(0, path.stat().length, 64, endpoint=False, dtype=int).tolist():
                stream.seek(offset)
                sampled.update(stream.read(4096))
    return sampled.hexdigest()[:16]
