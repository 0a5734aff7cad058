"""The check that the calibrators and rules compute on this machine what float64 NumPy does.

They rest on eigendecompositions and long products, which an accelerator's lower precision would spoil without a sign.
The references share no arithmetic with them: each solves its problem in the plainest way.
"""

from collections.abc import Mapping

import numpy as np
import scipy.special

from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.calibrators.base import Weights, fit_calibrator
from cue_jax.calibration.calibrators.matrix import Matrix
from cue_jax.calibration.calibrators.probe import CurvedProbe
from cue_jax.calibration.calibrators.temperature import Temperature, temperature_of
from cue_jax.calibration.labelled_evidence import LabelledEvidence, Signature
from cue_jax.calibration.rules.ood import VIEW_WEIGHTS, OODDetector
from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.data.examples import Examples
from cue_jax.diagnosis.checks import Outcome
from cue_jax.functional.experts import DEVIATION_FLOOR, PENALTIES, fit_expert
from cue_jax.models.encoder import HEAD_INPUT, LAYER_MEANS
from cue_jax.models.evidence import FEATURES, Evidence

# The largest relative error. Products in TF32, with its 10 bits, would exceed it.
_LIMIT = 1e-4
# Rounding can take a row across a threshold.
_MOST_DECISIONS_CHANGED = 1
_ROWS, _WIDTH, _CLASSES = 256, 32, 3
_SETTINGS = Settings(calibrator=CurvedProbe.name, guarantees=Guarantees(max_risk=0.2, coverage=0.9, exact=True))


def agreement() -> Outcome:
    """Fit each calibrator and the rules on made-up rows, and compare what they give with the references."""
    rows = _made_up_rows()
    evidence, labels = rows.evidence, rows.labels
    calibration = pipeline.calibrate(rows, _SETTINGS, splitting.usual_split(rows.examples, _SETTINGS)).calibration
    assert calibration.detector is not None
    decisions = calibration.decide(evidence)
    logits = _probe_logits(calibration.calibrators[calibration.method].weights, evidence)
    distances = _distances(calibration.detector, evidence.features)
    expected = calibration.decide_from(logits, {"novelty": calibration.detector.score(distances)})

    temperature = temperature_of(fit_calibrator(Temperature(caution=0), rows, 0))
    matrix = fit_calibrator(Matrix(), rows, 0)
    frequencies = np.random.default_rng(0).standard_normal((_WIDTH, _ROWS), np.float32)
    errors = {
        "temperature": _relative_error(temperature, _best_temperature(evidence.logits, labels)),
        "matrix": _relative_error(matrix.logits(evidence), _matrix_logits(matrix.weights, evidence.logits)),
        "linear_expert": _error_of_expert(rows, None),
        "curved_expert": _error_of_expert(rows, frequencies),
        "probe": _relative_error(calibration.logits(evidence), logits),
        "novelty": _relative_error(decisions["distance"], distances),
    }
    has_other_set = (decisions["label_set"] != expected["label_set"]).any(-1)
    changed = int(np.count_nonzero((decisions["abstain"] != expected["abstain"]) | has_other_set))
    worst = max(errors, key=errors.__getitem__)
    return Outcome(
        all(error < _LIMIT for error in errors.values()) and changed <= _MOST_DECISIONS_CHANGED,
        f"Relative error: at most {errors[worst]:.1e}, in the {worst.replace('_', ' ')}. Limit: {_LIMIT:.0e}. "
        f"The rules decide {changed} of {_ROWS} rows otherwise.",
        {**errors, "decisions_changed": changed},
    )


def _made_up_rows() -> LabelledEvidence:
    """Rows whose features, like an encoder's, lie mostly along a few directions and far from the origin."""
    generator = np.random.default_rng(0)
    labels = generator.integers(_CLASSES, size=_ROWS)
    features = {}
    for name in FEATURES:
        mixing = generator.standard_normal((_WIDTH, _WIDTH)) * np.geomspace(1, 0.05, _WIDTH)[:, None]
        latent = generator.standard_normal((_ROWS, _WIDTH)) + np.eye(_CLASSES, _WIDTH)[labels]
        features[name] = (latent @ mixing + 1).astype(np.float32)[:, None]
    logits = 3 * (generator.standard_normal((_ROWS, _CLASSES)) + np.eye(_CLASSES)[labels])

    positions, classes = np.arange(_ROWS), tuple(map(str, range(_CLASSES)))
    examples = Examples("made-up rows", [("",)] * _ROWS, labels, positions, positions, classes, skipped={})
    signature = Signature(classes=classes, texts_per_row=1)
    return LabelledEvidence(examples, Evidence(logits.astype(np.float32), features), signature, np.zeros(_ROWS, bool))


def _best_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    grid = np.arange(1, 1001) / 100
    log_probabilities = scipy.special.log_softmax(logits[None] / grid[:, None, None], -1)
    return float(grid[log_probabilities[:, np.arange(len(labels)), labels].sum(-1).argmax()])


def _matrix_logits(weights: Weights, logits: np.ndarray) -> np.ndarray:
    scaled = scipy.special.log_softmax(logits.astype(float) / weights["temperature"], -1)
    return scaled + scaled @ weights["matrix"].T + weights["bias"]


def _error_of_expert(rows: LabelledEvidence, frequencies: np.ndarray | None) -> float:
    """The error in an expert's left-out scores, against a direct solution for each penalty."""
    vectors, targets = rows.evidence.features[HEAD_INPUT], np.eye(_CLASSES)[rows.labels]
    expert = fit_expert(rows.evidence.logits, vectors, targets > 0, np.ones(_ROWS, bool), 1, frequencies)

    vectors = vectors[:, 0].astype(float)
    deviation = vectors.std(0)
    inputs = _expert_inputs(vectors, vectors.mean(0), 1 / (deviation + DEVIATION_FLOOR * deviation.mean()), frequencies)
    inputs -= inputs.mean(0)
    products = inputs @ inputs.T
    by_penalty = []
    for penalty in PENALTIES:
        hat = np.linalg.solve(products + penalty * np.eye(_ROWS), products) + 1 / _ROWS
        by_penalty.append((targets - hat @ targets) / (1 - np.diag(hat))[:, None])
    least_errors = min(by_penalty, key=lambda errors: np.square(errors).sum())
    return _relative_error(np.asarray(expert.left_out_scores), targets - least_errors)


def _expert_inputs(
    vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray, frequencies: np.ndarray | None
) -> np.ndarray:
    inputs = _unit((vectors - centre) * scale)
    if frequencies is None:
        return inputs
    angles = inputs @ frequencies
    return np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(angles.shape[1])


def _probe_logits(weights: Weights, evidence: Evidence) -> np.ndarray:
    logits = weights["logit_weight"] * evidence.logits.astype(float) + weights["bias"]
    for name in (key.removesuffix(".kernel") for key in weights if key.endswith(".kernel")):
        vectors = evidence.features[name if name in FEATURES else HEAD_INPUT][:, 0].astype(float)
        centre, scale, frequencies = weights[f"{name}.centre"], weights[f"{name}.scale"], f"{name}.frequencies"
        inputs = _expert_inputs(vectors, centre, scale, weights.get(frequencies))
        logits += inputs @ weights[f"{name}.kernel"] + weights[f"{name}.intercept"]
    return logits


def _distances(detector: OODDetector, features: Mapping[str, np.ndarray]) -> np.ndarray:
    style = np.mean([features[name][:, 0] for name in LAYER_MEANS], 0, float)
    views = style, features[HEAD_INPUT][:, 0].astype(float)
    distances = np.ones(_ROWS)
    for view, points in enumerate(views):
        whitened = (_unit(points) - detector.mean[view]) @ detector.whitening[view]
        to_centres = np.square(whitened[:, None] - detector.centres[view][None]).sum(-1)
        distances *= to_centres.min(-1) ** VIEW_WEIGHTS[view]
    return distances


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _relative_error(actual: np.ndarray | float, expected: np.ndarray | float) -> float:
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))
