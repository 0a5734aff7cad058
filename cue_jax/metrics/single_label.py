"""The metrics of a classifier that picks one label: of each method, with intervals, and of each class."""

import functools
from collections.abc import Mapping, Sequence

import jax
import numpy as np
import pydantic
from jax import Array

from cue_jax.devices.shapes import padded
from cue_jax.functional import calibration, metrics, selective
from cue_jax.functional.masking import as_rows
from cue_jax.metrics.effective_size import design_effect
from cue_jax.metrics.intervals import Bootstrap, Difference, Interval, rate_interval, share_interval
from cue_jax.metrics.reliability import BINS, CALIBRATION_ERRORS, Reliability, calibration_intervals
from cue_jax.models.links import probabilities_of
from cue_jax.records import Record

# The method that the others are compared with.
BASELINE = "temperature"

_OF_PROBABILITIES = {
    "accuracy": metrics.accuracy,
    "macro_f1": metrics.macro_f1,
    "brier": metrics.brier_score,
    "aurc": selective.area_under_risk_coverage,
    "auroc": selective.error_detection_auroc,
}
_OF_BINS = {
    "ece": calibration.expected_calibration_error,
    "equal_mass_ece": calibration.equal_mass_calibration_error,
    "classwise_ece": calibration.classwise_calibration_error,
    "mce": calibration.maximum_calibration_error,
}
_FEW_CLASSES = 20
# Every other metric is at most 1.
_UPPER_BOUNDS = {"nll": np.inf, "brier": 2.0}


class MethodMetrics(Record):
    """The metrics that a method has with either link."""

    accuracy: float
    macro_f1: float
    nll: float
    brier: float
    ece: float
    # By metric.
    intervals: dict[str, Interval]
    reliability: Reliability
    # By metric, from the baseline. The baseline itself has none.
    differences: dict[str, Difference] = pydantic.Field(default={}, serialization_alias=f"versus_{BASELINE}")
    # The share of rows on which it gives the raw model's answer.
    labels_kept: float | None = None


class Metrics(MethodMetrics):
    equal_mass_ece: float
    classwise_ece: float
    mce: float
    ece_noise_floor: float
    aurc: float
    # It needs both right and wrong rows.
    auroc: float | None = None
    # Means over the rows.
    entropy: float
    confidence: float


class ClassMetrics(Record):
    """How one class fares. A share is None if there is no row to take it over."""

    # Of the rows that truly have the class.
    rows: int
    recall: float | None
    served: float | None  # Answered, and rightly.
    predicted_as: dict[str, int]
    in_label_set: float | None = None
    # Of the rows that are predicted as the class.
    predicted: int
    precision: float | None
    confidence: float | None
    answered: float | None
    # Of those that are also answered.
    error: float | None
    error_interval: Interval


def point_estimates(logits: np.ndarray, labels: np.ndarray, bins: int = BINS, *, copies: int = 1) -> dict[str, float]:
    """Each metric by name. `copies` only sets the compiled shape."""
    measured = _weighted_metrics(logits, labels, np.ones((copies, len(labels)), np.float32), bins)
    return {name: float(values[0]) for name, values in measured.items()}


def top_label_reliability(logits: np.ndarray, labels: np.ndarray, bins: int = BINS) -> Reliability:
    # In float32, so that a row is in the bin that its ECE counts it in.
    probabilities = probabilities_of(logits).astype(np.float32)
    return Reliability.of(probabilities.max(-1), probabilities.argmax(-1) == labels, bins)


def measure_methods(
    logits: Mapping[str, np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    seed: int,
    baseline: str = BASELINE,
    bins: int = BINS,
) -> dict[str, Metrics]:
    """The metrics of each method's logits, with their intervals and their paired differences from the `baseline`."""
    bootstrap = Bootstrap(groups, seed)
    estimates, resampled = _estimates_and_resamples(logits, labels, bootstrap, bins)
    intervals, design_effects = {}, {}
    for method, values in logits.items():
        right = values.argmax(-1) == labels
        design_effects[method] = design_effect(right, groups)
        intervals[method] = _bootstrap_intervals(estimates[method], resampled[method], bootstrap)
        intervals[method]["accuracy"] = share_interval(right, groups)
        probabilities = probabilities_of(values)
        intervals[method] |= calibration_intervals(
            probabilities, labels, estimates[method], design_effects[method], bins
        )

    def difference(method: str, name: str) -> Difference:
        estimate = estimates[method][name] - estimates[baseline][name]
        if name not in CALIBRATION_ERRORS:
            interval = bootstrap.interval(estimate, resampled[method][name] - resampled[baseline][name])
        elif np.array_equal(logits[method], logits[baseline]):
            interval = [0.0, 0.0]
        else:
            # Paired resamples miss what chance adds to these, which differs by method. The two intervals bound it.
            low, high = intervals[method][name]
            baseline_low, baseline_high = intervals[baseline][name]
            interval = [low - baseline_high, high - baseline_low]
        return Difference(difference=estimate, interval=interval)

    measured = {}
    for method in logits:
        reliability = top_label_reliability(logits[method], labels, bins)
        fields = {
            "intervals": intervals[method],
            "reliability": reliability,
            "ece_noise_floor": reliability.noise_floor(design_effects[method]),
        }
        if baseline in logits and method != baseline:
            shared_names = [name for name in estimates[method] if name in estimates[baseline]]
            fields["differences"] = {name: difference(method, name) for name in shared_names}
        measured[method] = Metrics.model_validate(estimates[method] | fields)
    return measured


def measure_classes(
    decisions: Mapping[str, np.ndarray], labels: np.ndarray, groups: np.ndarray, classes: Sequence[str]
) -> dict[str, ClassMetrics]:
    predicted = decisions["label"]
    answered = ~decisions["abstain"]
    right = predicted == labels
    measured = {}
    for label, name in enumerate(classes):
        is_true = labels == label
        is_predicted = predicted == label
        is_answer = is_predicted & answered
        confusions = np.bincount(predicted[is_true])
        measured[name] = ClassMetrics(
            rows=int(is_true.sum()),
            recall=mean_or_none(right[is_true]),
            served=mean_or_none((right & answered)[is_true]),
            predicted_as={classes[other]: int(confusions[other]) for other in np.flatnonzero(confusions).tolist()},
            predicted=int(is_predicted.sum()),
            precision=mean_or_none(right[is_predicted]),
            confidence=mean_or_none(decisions["confidence"][is_predicted]),
            answered=mean_or_none(answered[is_predicted]),
            error=mean_or_none(~right[is_answer]),
            error_interval=rate_interval(is_answer & ~right, is_answer, groups),
        )
        if "label_set" in decisions:
            coverage = mean_or_none(decisions["label_set"][is_true, label])
            measured[name] = measured[name].model_copy(update={"in_label_set": coverage})
    return measured


def mean_or_none(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _estimates_and_resamples(
    logits: Mapping[str, np.ndarray], labels: np.ndarray, bootstrap: Bootstrap, bins: int
) -> tuple[dict[str, dict[str, float]], dict[str, dict[str, np.ndarray]]]:
    """Each metric on the rows, and on each resample of them, by method."""
    sample = bootstrap.rows
    classes = next(iter(logits.values())).shape[1]
    # The calibration errors need no resamples. Over many classes they would be most of the work, and over few a
    # second compilation would cost more.
    skipped = CALIBRATION_ERRORS if classes > _FEW_CLASSES else ()

    batches: dict[str, list[dict[str, np.ndarray]]] = {method: [] for method in logits}
    for counts in bootstrap.counts():
        for method, values in logits.items():
            batches[method].append(_weighted_metrics(values[sample], labels[sample], counts, bins, skipped))
    resampled = {method: jax.tree.map(lambda *parts: np.concatenate(parts), *batches[method]) for method in logits}

    shares_compiled_code = len(sample) == len(labels) and not skipped
    copies = len(counts) if shares_compiled_code else 1
    estimates = {method: point_estimates(values, labels, bins, copies=copies) for method, values in logits.items()}
    for by_name in estimates.values():
        if by_name["accuracy"] in (0, 1):
            del by_name["auroc"]
    return estimates, resampled


def _bootstrap_intervals(
    estimates: Mapping[str, float], resampled: Mapping[str, np.ndarray], bootstrap: Bootstrap
) -> dict[str, Interval]:
    intervals = {}
    for name, estimate in estimates.items():
        if name not in CALIBRATION_ERRORS:
            interval = bootstrap.interval(estimate, resampled[name])
            intervals[name] = np.clip(interval, 0, _UPPER_BOUNDS.get(name, 1)).tolist()
    return intervals


def _weighted_metrics(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, bins: int, skipped: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    # Rows of weight 0 round the size up, so that sets of similar size share a compiled function.
    size = max(1 << (len(labels) - 1).bit_length(), 256)
    logits = padded(logits.astype(np.float32), size)
    labels = padded(labels.astype(np.int32), size)
    weights = padded(weights.T, size).T
    return jax.device_get(_compiled_metrics(logits, labels, weights, bins, skipped))


@functools.partial(jax.jit, static_argnames=("bins", "skipped"))
def _compiled_metrics(
    logits: Array, labels: Array, weights: Array, bins: int, skipped: tuple[str, ...]
) -> dict[str, Array]:
    """Each metric for each row of `weights`. What does not depend on them, such as sorting, is done once."""
    probabilities = jax.nn.softmax(logits)

    def measure(weights: Array) -> dict[str, Array]:
        rows = as_rows(probabilities, labels, None, weights)
        return {
            **{name: metric(probabilities, labels, weights=weights) for name, metric in _OF_PROBABILITIES.items()},
            **{name: metric(probabilities, labels, bins=bins, weights=weights) for name, metric in _OF_BINS.items()},
            "nll": metrics.negative_log_likelihood(logits, labels, weights=weights),
            "entropy": rows.mean(metrics.entropy(probabilities, normalize=True)),
            "confidence": rows.mean(rows.confidence),
        }

    return {name: values for name, values in jax.vmap(measure)(weights).items() if name not in skipped}
