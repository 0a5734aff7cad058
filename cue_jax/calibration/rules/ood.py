"""Out-of-distribution detection, by the Mahalanobis distance to the nearest class (Lee et al., 2018).

The detector has two views of a text. The mean token states of all layers show an odd style (Chen et al., 2022), and
the head's input shows an odd meaning. Users see the score as "novelty", and a rejected row as "unfamiliar".

https://arxiv.org/abs/1807.03888
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.rules.base import Decisions, Request, Rule, ScoredRows, as_array
from cue_jax.data.groups import copies, count
from cue_jax.data.partitions import cut
from cue_jax.devices.mesh import one_blas_thread
from cue_jax.metrics.effective_size import Design
from cue_jax.models.cosine_head import MIN_ROWS_IN_MEAN, unrelated_rows
from cue_jax.models.encoder import HEAD_INPUT, LAYER_MEANS
from cue_jax.models.evidence import FEATURES, Evidence, at_rows, has_features, over_rows, with_features
from cue_jax.models.layers.products import PRECISION
from cue_jax.models.links import SIGMOID, SOFTMAX, AnyArray, Link
from cue_jax.notices import Notice
from cue_jax.records import OpenShare, Record

# The weight of each view in the geometric mean of their distances. The second spreads far more among ordinary rows.
VIEW_WEIGHTS = (0.75, 0.25)
_MIN_ROWS = 5
# A text that is one of the ordinary rows must not pass itself by rounding.
_SLIGHTLY_CLOSER = 1 - 1e-4
# For unit vectors that do not vary at all.
_MIN_VARIANCE = 1e-9
# The rows that are in float64 at a time.
_BLOCK = 4096


class OODDetector(NamedTuple):
    """Gaussians of the predicted classes, with one covariance. The first three fields have an entry for each view.

    It is a pytree, and the fields' names are those of the arrays in `novelty.safetensors`.
    """

    mean: AnyArray
    # Turns the spread within a class into a unit ball.
    whitening: AnyArray
    # The whitened mean of each class.
    centres: AnyArray
    # The sorted distances of in-distribution rows that did not fit the Gaussians. Those that did lie far too close.
    ordinary: AnyArray

    def __call__(self, evidence: Evidence) -> Array:
        """Each row's distance, in pure JAX."""
        return _distance(self.mean, self.whitening, self.centres, evidence.features)

    def distances(self, evidence: Evidence) -> np.ndarray:
        """The distances of any number of rows, in NumPy."""
        gaussians = self.mean, jnp.asarray(self.whitening), self.centres
        return over_rows(lambda rows: _distance(*gaussians, rows.features), with_features(evidence, FEATURES))

    def scaled_on(self, held_out: Evidence) -> "OODDetector":
        """The detector, ready to score rows against these in-distribution ones."""
        return self._replace(ordinary=np.sort(self.distances(held_out)))

    def score(self, distances: AnyArray) -> AnyArray:
        """The out-of-distribution score: the share of in-distribution rows that are closer."""
        distances = distances * _SLIGHTLY_CLOSER
        if isinstance(distances, np.ndarray):
            closer = np.searchsorted(self.ordinary, distances)
        else:
            # A binary search in JAX is a loop, which cannot be exported.
            closer = (self.ordinary[None] < distances[:, None]).sum(-1)
        return closer / len(self.ordinary)


def fit_detector(fit_set: LabelledEvidence) -> OODDetector | None:
    """Fit the Gaussians, which reads no label. There is no detector if the rows are too few, or have no features."""
    distinct = np.unique(copies(fit_set.examples.texts), return_index=True)[1]
    if len(distinct) < _MIN_ROWS or not has_features(fit_set.evidence, FEATURES):
        return None
    if fit_set.signature.multiple_choice:
        classes = np.zeros(len(distinct), int)
    else:
        classes = _without_small_classes(fit_set.evidence.logits[distinct].argmax(-1), fit_set.groups[distinct])

    evidence = with_features(at_rows(fit_set.evidence, distinct), FEATURES)
    # One at a time, as each takes as much memory as a feature.
    gaussians = [_fit_gaussians(_in_view(evidence, view), classes) for view in range(len(VIEW_WEIGHTS))]
    mean, whitening, centres = (np.stack(by_view).astype(np.float32) for by_view in zip(*gaussians, strict=True))
    return OODDetector(mean, whitening, centres, ordinary=None)


def cross_fit_detector(rows: LabelledEvidence, fit: np.ndarray, seed: int) -> tuple[OODDetector, np.ndarray] | None:
    """A detector that is ready to score, and each row's distance from Gaussians that its group did not fit.

    Distances shrink as more rows fit, so the detector is fitted on only one half, like the one that scores that half.
    """
    if count(rows.groups[fit]) < 2 * _MIN_ROWS or not has_features(rows.evidence, FEATURES):
        return None
    first_half, second_half = (fit[half] for half in cut(rows.groups[fit], (0.5, 0.5), seed))
    detector, other = fit_detector(rows[first_half]), fit_detector(rows[second_half])
    if detector is None or other is None:
        return None
    distances = detector.distances(rows.evidence)
    has_fitted = np.flatnonzero(np.isin(rows.groups, rows.groups[first_half]))
    distances[has_fitted] = other.distances(rows[has_fitted].evidence)
    return detector._replace(ordinary=np.sort(distances)), distances


class RejectionMetrics(Record):
    # The share of rows that are rejected, or None if they have no scores.
    share: float | None


class OODRejection(Rule):
    """Rejects a row whose score is above `max_novelty`, which costs `share` of the in-distribution rows."""

    key: ClassVar[str] = "unfamiliar"
    links: ClassVar[tuple[Link, ...]] = (SOFTMAX, SIGMOID)
    abstains: ClassVar[bool] = True

    kind: Literal["ood_rejection"] = "ood_rejection"
    share: OpenShare
    # None if the rows were too few, and then no row is rejected.
    max_novelty: OpenShare | None

    @classmethod
    def is_asked(cls, request: Request) -> bool:
        return request.ood_rate is not None

    @classmethod
    def fit(cls, request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> Self:
        assert request.ood_rate is not None
        rows = len(calibration_set)
        burst = Design(calibration_set.group_numbers).usual_burst()
        # A new row scores above the k-th highest of n with a probability of k / (n + 1). Both count bursts of rows.
        rank = round(math.floor(round((rows / burst + 1) * request.ood_rate, 9)) * burst)
        threshold = None
        if rank > 0 and calibration_set.novelty is not None:
            # The score moves in steps of 1 / n, so half a step is safe from rounding.
            threshold = float(np.sort(calibration_set.novelty)[-rank] + 0.5 / rows)
        return cls(share=request.ood_rate, rows=int(round(rows / burst, 6)), max_novelty=threshold)

    def accepted(self, calibration_set: ScoredRows) -> ScoredRows:
        if self.max_novelty is None or calibration_set.novelty is None:
            return calibration_set
        passing = np.flatnonzero(calibration_set.novelty < self.max_novelty)
        # Without the row that placed the threshold, these are a fair sample of all that pass it. Its copies stay.
        return calibration_set[np.delete(passing, calibration_set.novelty[passing].argmax())]

    def apply(self, decisions: Decisions) -> Decisions:
        if "novelty" not in decisions:
            return {}
        rejected = decisions["novelty"] > as_array(self.max_novelty)
        return {"abstain": rejected, self.key: rejected}

    def measure(self, decisions: Decisions, labels: np.ndarray, groups: np.ndarray) -> RejectionMetrics:
        return RejectionMetrics(share=float(decisions[self.key].mean()) if self.key in decisions else None)

    def shortfall(self, classes: Sequence[str]) -> Notice | None:
        if self.max_novelty is not None:
            return None
        needed = math.ceil(round(1 / self.share - 1, 9))
        cause = "takes more distinct rows that fit the calibrator"
        if self.rows < needed:
            cause = f"takes {needed:,} independent rows that set the rules, and there are {self.rows:,}"
        message = f"Unfamiliar texts are not refused: to refuse the strangest {self.share * 100:g}% {cause}."
        return Notice("no_ood_rejection", message, {"rows": self.rows, "rows_needed": needed})


def _without_small_classes(predicted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The classes, numbered anew. One that has a single row joins the largest, as its centre would be that row."""
    sizes = unrelated_rows(predicted, groups, SOFTMAX, predicted.max() + 1)
    merged = np.where(sizes[predicted] >= MIN_ROWS_IN_MEAN, predicted, sizes.argmax())
    return np.unique(merged, return_inverse=True)[1]


def _in_view(evidence: Evidence, view: int) -> np.ndarray:
    return over_rows(lambda rows: _views(rows.features)[view], evidence)


def _fit_gaussians(points: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the whitening and the centres in one view."""
    mean = points.mean(0, float)
    centres = np.stack([points[classes == index].mean(0, float) for index in range(classes.max() + 1)])
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(points), _BLOCK))
    with one_blas_thread():
        covariance = shrunk_covariance(points[block] - centres[classes[block]] for block in blocks)
        variances, axes = np.linalg.eigh(covariance)
    whitening = axes / np.sqrt(np.maximum(variances, _MIN_VARIANCE))
    return mean, whitening, (centres - mean) @ whitening


def shrunk_covariance(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The covariance of centred rows, drawn towards a multiple of the identity as by Ledoit and Wolf (2004).

    It takes the rows in blocks. scikit-learn's needs them all at once in float64, which is gigabytes.
    """
    count, products, fourth_powers = 0, np.zeros(()), 0.0
    for block in blocks:
        count += len(block)
        products = products + block.T @ block
        fourth_powers += np.square(np.square(block).sum(-1)).sum()
    sample = products / count
    target = np.eye(len(sample)) * np.diag(sample).mean()
    # The squared error that the sample's covariance is expected to have, and its squared distance from the target.
    error = (fourth_powers / count - np.square(sample).sum()) / count
    distance = np.square(sample - target).sum()
    shrinkage = min(error / distance, 1) if distance else 0
    return (1 - shrinkage) * sample + shrinkage * target


@jax.jit
def _views(features: Mapping[str, Array]) -> list[Array]:
    """The two views, as unit vectors of shape (rows, width)."""
    style = jnp.concatenate([features[name] for name in LAYER_MEANS], 1).mean(1)
    meaning = features[HEAD_INPUT].mean(1)
    return [_normalised(style), _normalised(meaning)]


def _normalised(vectors: Array) -> Array:
    squared_norms = jnp.square(vectors).sum(-1, keepdims=True)
    return vectors * jax.lax.rsqrt(jnp.maximum(squared_norms, 1e-30))


@jax.jit
def _distance(mean: Array, whitening: Array, centres: Array, features: Mapping[str, Array]) -> Array:
    distances = jax.vmap(_distance_in_view)(jnp.stack(_views(features)), mean, whitening, centres)
    return (distances ** jnp.array(VIEW_WEIGHTS)[:, None]).prod(0)


def _distance_in_view(points: Array, mean: Array, whitening: Array, centres: Array) -> Array:
    """The squared Mahalanobis distance from each point to the nearest centre."""
    points = jnp.matmul(points - mean[None], whitening, precision=PRECISION)
    products = jnp.matmul(points, centres.T, precision=PRECISION)
    nearest = (jnp.square(centres).sum(-1)[None] - 2 * products).argmin(-1)
    return jnp.square(points - centres[nearest]).sum(-1)
