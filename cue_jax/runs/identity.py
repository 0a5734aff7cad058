"""What has to be the same for a command to go on in a folder that it wrote earlier."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from cue_jax.calibration.state import Calibration
from cue_jax.config.training import Config, describe, digest
from cue_jax.data.examples import Examples
from cue_jax.models import hub, lora, weight_files
from cue_jax.models.checkpoint import Checkpoint
from cue_jax.runs.migrations import ADDED_TO_CALIBRATION

# Settings that change no result.
NO_EFFECT = ("logging", "rematerialize")
# The rows' fingerprints stand for the other two, so data files may move.
FREE_TO_CHANGE = (*NO_EFFECT, "data", "reading")


def of_training(config: Config, splits: Mapping[str, Examples], start: Checkpoint) -> dict[str, Any]:
    settings = {name: value for name, value in describe(config).items() if name not in FREE_TO_CHANGE}
    rows = {
        name: splits[name].fingerprint() if name in splits else None
        for name in ("train", "dev", "test", "ood", "ood_dev")
    }
    # The weights' fingerprint stands for the revision, so a run can resume from the commit that it recorded.
    return settings | {"model": hub.without_revision(config.model), "weights": weights_fingerprint(start), "data": rows}


def calibration_digest(calibration: Calibration) -> str:
    """Without the keys that a later format added and that are unused, so that stored digests stay."""
    content = calibration.to_json()
    return digest({key: value for key, value in content.items() if value != ADDED_TO_CALIBRATION.get(key, ...)})


def logits_fingerprint(logits: np.ndarray) -> str:
    return hashlib.sha256(logits.tobytes()).hexdigest()[:16]


def weights_fingerprint(checkpoint: Checkpoint) -> str:
    """A hash of samples from all through the weights, which any training changes."""
    sampled = hashlib.sha256()
    form = weight_files.form_in(checkpoint.folder) or weight_files.SAFETENSORS
    paths = sorted(checkpoint.folder.glob(form.name.replace(".", "*.")))
    if adapter := checkpoint.adapter:
        paths += [adapter.path, adapter.path.with_name(lora.CONFIG)]
    for path in paths:
        with path.open("rb") as stream:
            for offset in np.linspace(0, path.stat().length, 64, endpoint=False, dtype=int).tolist():
                stream.seek(offset)
                sampled.update(stream.read(4096))
    return sampled.hexdigest()[:16]


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """What changed. A setting that a later release added is no change."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return [] if old == new else [f"{name} was {_brief(old)} and is now {_brief(new)}"]
    if old.get("kind") != new.get("kind"):
        return differences(old.get("kind"), new.get("kind"), name)
    return [
        change for key in old if key in new for change in differences(old[key], new[key], f"{name}.{key}".lstrip("."))
    ]


def _brief(value: Any) -> str:
    return repr(value.get("kind", value) if isinstance(value, Mapping) else value)
