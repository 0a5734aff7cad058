"""Logits that rule a class out: minus infinity, or a mask such as -1e9."""

import numpy as np

_MASK = -1e4
# Far enough for a probability of about zero, and near enough that one such true label does not set the temperature.
_BELOW_THE_REST = 50


def are_masks(logits: np.ndarray) -> np.ndarray:
    # Log-likelihoods of long texts are this low in every class.
    return np.isneginf(logits) | ((logits <= _MASK) & (logits.max(-1, keepdims=True) > _MASK / 10))


def with_finite_masks(logits: np.ndarray) -> np.ndarray:
    masks = are_masks(logits)
    lowest = np.where(masks, np.inf, logits).min(-1, keepdims=True)
    return np.where(masks, lowest - _BELOW_THE_REST, logits).astype(logits.dtype)
