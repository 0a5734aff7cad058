"""Brings a stored file's content up to today's format, in memory. The file itself stays as it is.

Format 2 added calibrators beside the temperature and the plug-in, and lets the rows that set the rules report too.
Format 3 follows the tokenizer's own settings, and leaves out of its calibration the rows that trained the model.
"""

from typing import Any

# What `calibration.json` gained, as it is for a run that uses none of it.
ADDED_TO_CALIBRATION: dict[str, Any] = {"calibrators": {}, "choice": {}}


def tokenizes_early(version: int) -> bool:
    """See `Checkpoint.early_tokenizing`."""
    return version < 3


def migrated(name: str, content: dict[str, Any]) -> dict[str, Any]:
    """`name` is the file's. "format" still says which format it was written in."""
    if content["format"] > 1:
        return content
    if name == "calibration.json":
        return ADDED_TO_CALIBRATION | content
    if name == "metrics.json":
        return {"not_held_out": []} | content
    identity = content.get("identity")
    if name == "run.json" and content.get("command") in ("train", "calibrate") and isinstance(identity, dict):
        # Identities are compared on the keys that both have, so without this --calibrator would be ignored.
        return content | {"identity": {"calibrator": "auto", **identity}}
    return content
