"""The two starts of a cosine head: each class's vector is that of its name, or the mean of its rows' vectors."""

import re

import jax
import numpy as np

from cue_jax.models.classifier import COSINE_SCALE, Classifier
from cue_jax.models.links import SIGMOID, Link
from cue_jax.models.loading import weights
from cue_jax.models.network import Network

# A class's mean needs this many unrelated rows. One row's vector would give its text away, at least in part.
MIN_ROWS_IN_MEAN = 2
# With independent labels, a text that is this close to a label's name starts as likely to have it as not.
_EVEN_COSINE = 0.4
_WORD_BREAK = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z])")


def at_class_names(encoder: Network, *, rematerialize: bool = False) -> Network:
    """The network of a checkpoint from `as_zero_shot`, with its weights. It has read no label."""
    checkpoint = encoder.checkpoint
    blank = weights.load_backbone(
        checkpoint, checkpoint.labels, 0, checkpoint.link, dtype=encoder.dtype, rematerialize=rematerialize
    )
    network = encoder.with_classifier(blank)
    vectors = network.head_inputs([(_WORD_BREAK.sub(" ", name),) for name in checkpoint.labels])[:, 0]
    bias = -COSINE_SCALE * _EVEN_COSINE if checkpoint.link == SIGMOID else 0
    return network.with_classifier(_with_output(blank, _unit(vectors), np.full(len(vectors), bias)))


def at_class_means(
    zero_shot: Classifier, head_inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> Classifier:
    """The nearest-mean classifier of these rows. A class with too few of them keeps its name's vector."""
    link, output = zero_shot.architecture.link, zero_shot.head.output
    assert output.bias is not None
    vectors = _unit(head_inputs[:, 0])
    members = link.indicators(labels, output.out_features)
    means = members.T.astype(np.float32) @ vectors / np.maximum(members.sum(0), 1)[:, None]

    directions, bias = _unit(means), np.zeros(len(means))
    if link == SIGMOID:
        # Each label is told from the average row, and has its usual odds halfway between the two.
        average = vectors.mean(0)
        directions = _unit(means - average)
        bias = link.starting_bias(labels) - COSINE_SCALE * (directions * (means + average) / 2).sum(-1)

    has_mean = unrelated_rows(labels, groups, link, len(means)) >= MIN_ROWS_IN_MEAN
    directions = np.where(has_mean[:, None], directions, np.asarray(output.kernel[...]).T)
    return _with_output(zero_shot, directions, np.where(has_mean, bias, output.bias[...]))


def unrelated_rows(labels: np.ndarray, groups: np.ndarray, link: Link, classes: int) -> np.ndarray:
    """How many groups have a row of each class."""
    members = link.indicators(labels, classes).T
    return np.array([len(np.unique(groups[is_member])) for is_member in members])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _with_output(classifier: Classifier, directions: np.ndarray, bias: np.ndarray) -> Classifier:
    copy = jax.tree.map(lambda weight: weight, classifier)
    copy.head.output.kernel.set_value(directions.T.astype(np.float32))
    copy.head.output.bias.set_value(bias.astype(np.float32))
    return copy
