"""Brings a stored file's content up to today's format, in memory. The file itself stays as it is.

Format 2 added calibrators beside the temperature and the plug-in, and lets the rows that set the rules report too.
Format 3 follows the tokenizer's own settings, and leaves out of its calibration the rows that trained the model.
It also has a novelty, rules by class, and the rows to set new rules from.
Format 4 may be multi-label: it has a link, and that link's rules.
"""

from typing import Any

# What `calibration.json` gained, as it is for a run that uses none of it.
ADDED_TO_CALIBRATION: dict[str, Any] = {
    "calibrators": {},
    "choice": {},
    "link": "softmax",
    **dict.fromkeys(("novelty", "kept_rows", "unfamiliar", "yes", "no")),
}
_ADDED_GUARANTEES = {"per_class": False, "class_risk": None, "unfamiliar": "auto"}


def tokenizes_early(version: int) -> bool:
    """See `Checkpoint.early_tokenizing`."""
    return version < 3


def keeps_all_logits(version: int) -> bool:
    """Whether a run has each calibrator's logits for its reported rows."""
    return version >= 3


def migrated(name: str, content: dict[str, Any]) -> dict[str, Any]:
    """`name` is the file's. "format" still says which format it was written in."""
    if name == "calibration.json":
        return ADDED_TO_CALIBRATION | content
    if name == "metrics.json" and content["format"] == 1:
        return {"not_held_out": []} | content
    identity = content.get("identity")
    if name != "run.json" or not isinstance(identity, dict):
        return content
    # Identities are compared on the keys that both have, so without its default a newer flag would be ignored.
    if content.get("command") == "calibrate":
        identity = {"calibrator": "auto", **_ADDED_GUARANTEES, **identity}
    if content.get("command") == "train" and isinstance(guarantees := identity.get("guarantees", {}), dict):
        identity = {"calibrator": "auto", "class_weights": None, "multi_label": False, **identity}
        identity |= {"guarantees": _ADDED_GUARANTEES | guarantees}
    return content | {"identity": identity}
