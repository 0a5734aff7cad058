"""The metrics of a classifier with independent labels: of each method, with intervals, and of each label."""

from collections.abc import Mapping, Sequence

import numpy as np

from cue_jax.metrics.intervals import Bootstrap, Difference, Interval, rate_interval
from cue_jax.metrics.reliability import BINS, Reliability
from cue_jax.metrics.single_label import BASELINE, MethodMetrics, mean_or_none
from cue_jax.models.links import SIGMOID, probabilities_of
from cue_jax.records import Record

_BINS_OF_A_LABEL = 5


class Metrics(MethodMetrics):
    """The log loss, Brier score and ECE are over rows and labels. The accuracy counts wholly right rows."""

    micro_f1: float
    # The number of labels that the method expects in a row.
    labels_a_row: float


class LabelMetrics(Record):
    """How one label fares. A share is None if there is no row to take it over."""

    # How many rows have the label, have it as likely, and are expected to have it.
    rows: int
    predicted: int
    expected: float
    recall: float | None
    precision: float | None
    f1: float
    nll: float
    brier: float
    ece: float
    reliability: Reliability
    # Before calibration.
    raw_expected: float
    raw_ece: float
    # Of the rules' decisions.
    yeses: int
    error: float | None
    error_interval: Interval
    unsure: float
    missed: float | None


def measure_methods(
    logits: Mapping[str, np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    seed: int,
    baseline: str = BASELINE,
    bins: int = BINS,
) -> dict[str, Metrics]:
    """The metrics of each method's logits, with their intervals and their paired differences from the `baseline`."""
    statistics = {method: _row_statistics(values, labels) for method, values in logits.items()}
    estimates = {method: _estimates(by_row) for method, by_row in statistics.items()}
    bootstrap = Bootstrap(groups, seed)
    resampled = _resampled(statistics, bootstrap)

    def interval(method: str, name: str) -> Interval:
        ends = bootstrap.interval(estimates[method][name], resampled[method][name])
        return np.clip(ends, 0, np.inf if name == "nll" else 1).tolist()

    def difference(method: str, name: str) -> Difference:
        estimate = estimates[method][name] - estimates[baseline][name]
        resampled_differences = resampled[method][name] - resampled[baseline][name]
        return Difference(difference=estimate, interval=bootstrap.interval(estimate, resampled_differences))

    measured = {}
    for method, values in logits.items():
        probabilities = probabilities_of(values, SIGMOID)
        reliability = Reliability.of(probabilities.ravel(), labels.ravel(), bins)
        fields = {
            "labels_a_row": float(probabilities.sum(-1).mean()),
            "ece": reliability.ece,
            "intervals": {name: interval(method, name) for name in estimates[method]},
            "reliability": reliability,
        }
        if baseline in logits and method != baseline:
            fields["differences"] = {name: difference(method, name) for name in estimates[method]}
        measured[method] = Metrics.model_validate(estimates[method] | fields)
    return measured


def measure_labels(
    decisions: Mapping[str, np.ndarray],
    raw_probabilities: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    bins: int = BINS,
) -> dict[str, LabelMetrics]:
    measured = {}
    for label, name in enumerate(classes):
        true = labels[:, label]
        raw = raw_probabilities[:, label]
        probabilities = decisions["probabilities"][:, label]
        likely = decisions["label"][:, label]
        yes = decisions["yes"][:, label]
        possible = decisions["possible"][:, label]
        of_truth = np.where(true, probabilities, 1 - probabilities)
        measured[name] = LabelMetrics(
            rows=int(true.sum()),
            predicted=int(likely.sum()),
            expected=float(probabilities.sum()),
            recall=mean_or_none(likely[true]),
            precision=mean_or_none(true[likely]),
            f1=float(2 * (true & likely).sum() / max(true.sum() + likely.sum(), 1)),
            nll=float(-np.log(np.maximum(of_truth, np.finfo(float).eps)).mean()),
            brier=float(np.square(probabilities - true).mean()),
            ece=Reliability.of(probabilities, true, bins).ece,
            reliability=Reliability.of(probabilities, true, _BINS_OF_A_LABEL),
            raw_expected=float(raw.sum()),
            raw_ece=Reliability.of(raw, true, bins).ece,
            yeses=int(yes.sum()),
            error=mean_or_none(~true[yes]),
            error_interval=rate_interval(yes & ~true, yes, groups),
            unsure=float((possible & ~yes).mean()),
            missed=mean_or_none(~possible[true]),
        )
    return measured


def _row_statistics(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Columns of whose means every metric is a function, so that a resample is one matrix product."""
    probabilities = probabilities_of(logits, SIGMOID)
    predicted = SIGMOID.predicted(probabilities)
    exact_match = (predicted == labels).all(-1)
    log_loss = SIGMOID.log_losses(logits, labels).mean(-1)
    squared_error = np.square(probabilities - labels).mean(-1)
    f1_numerators = 2 * (predicted & labels)
    f1_denominators = predicted.astype(int) + labels
    return np.column_stack([exact_match, log_loss, squared_error, f1_numerators, f1_denominators]).astype(np.float32)


def _metrics(means: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric, for each row of means of `_row_statistics`."""
    f1_numerators, f1_denominators = np.split(means[:, 3:], 2, -1)
    return {
        "accuracy": means[:, 0],
        "nll": means[:, 1],
        "brier": means[:, 2],
        "micro_f1": f1_numerators.sum(-1) / np.maximum(f1_denominators.sum(-1), 1e-30),
        # As in scikit-learn, a label that is never true or predicted scores 0.
        "macro_f1": (f1_numerators / np.maximum(f1_denominators, 1e-30)).mean(-1),
    }


def _estimates(statistics: np.ndarray) -> dict[str, float]:
    means = statistics.mean(0, keepdims=True, dtype=float)
    return {name: float(values[0]) for name, values in _metrics(means).items()}


def _resampled(statistics: Mapping[str, np.ndarray], bootstrap: Bootstrap) -> dict[str, dict[str, np.ndarray]]:
    sampled = {method: by_row[bootstrap.rows] for method, by_row in statistics.items()}
    means: dict[str, list[np.ndarray]] = {method: [] for method in statistics}
    for counts in bootstrap.counts():
        for method, by_row in sampled.items():
            means[method].append(counts @ by_row / counts.sum(-1, keepdims=True))
    return {method: _metrics(np.concatenate(batches)) for method, batches in means.items()}
