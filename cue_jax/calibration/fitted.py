"""A fitted calibration, and the decisions that it takes on a row's evidence."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from cue_jax.calibration.calibrators.base import RAW, Calibrator, FittedCalibrator, Weights
from cue_jax.calibration.calibrators.plugin import PluginCalibrator
from cue_jax.calibration.calibrators.temperature import Temperature, temperature_of
from cue_jax.calibration.labelled_evidence import Signature
from cue_jax.calibration.rules import apply_rules
from cue_jax.calibration.rules.base import Decisions, Rule, ScoredRows
from cue_jax.calibration.rules.ood import OODDetector, OODRejection
from cue_jax.calibration.settings import Settings
from cue_jax.data import fingerprints
from cue_jax.devices.precision import FLOAT32
from cue_jax.methods.plugin import Plugin
from cue_jax.models.evidence import FEATURES, Evidence, has_features
from cue_jax.models.links import AnyArray
from cue_jax.notices import Notice

SomeRule = TypeVar("SomeRule", bound=Rule)


class KeptRows(NamedTuple):
    """The scores that a calibration keeps of its labelled rows: enough to set new rules, and to notice drift."""

    # Rows that did not fit what scored them. Where the split has a calibration set, this is it.
    held_out: ScoredRows
    # None if there was no calibration set. The held-out rows then helped to choose, and cannot set rules.
    fit_set: ScoredRows | None = None
    # The sorted fingerprints of the rows that fitted the calibrator or the rules.
    fitted_on: np.ndarray | None = None
    # Whether each held-out row shares a fingerprint with another row.
    has_copy: np.ndarray | None = None
    # After cross-fitting: each held-out row's confidence by the calibrator in use, which saw the row.
    final_confidence: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration(Signature):
    """All that was fitted for a classifier after its training. With the defaults, it leaves the classifier as it is."""

    settings: Settings = dataclasses.field(default_factory=Settings)
    # Every calibrator that was fitted, by name, so that a report can compare them.
    calibrators: Mapping[str, FittedCalibrator] = dataclasses.field(default_factory=dict)
    # The name of the one in use. The rules apply to its probabilities.
    method: str = RAW
    # If "auto" chose it: the cross-validated log loss of each candidate.
    choice: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # Whether the rows that set the rules also fitted the calibrator, and were scored out of fold.
    cross_fitted: bool = False
    detector: OODDetector | None = None
    rules: tuple[Rule, ...] = ()
    kept: KeptRows | None = None
    # A second temperature, which `train` fits on an out-of-domain dev split for comparison.
    ood_temperature: float | None = None
    # How many rows served each purpose: "fit", "rules" and "report".
    row_counts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()

    def decide(self, evidence: Evidence) -> Decisions:
        """The decisions on any number of rows, in NumPy."""
        return self.decide_from(self.logits(evidence), self.ood_scores(evidence))

    def on_device(self) -> "Calibration":
        """The calibration for many small calls of `decide`, which would each copy its matrices to the device."""
        calibrators = {} if self.calibrator is None else {self.method: jax.device_put(self.calibrator)}
        detector = self.detector
        if detector is not None:
            detector = detector._replace(whitening=jax.device_put(detector.whitening))
        return dataclasses.replace(self, calibrators=calibrators, detector=detector)

    def logits(self, evidence: Evidence) -> np.ndarray:
        """Those of the calibrator in use."""
        return evidence.logits if self.calibrator is None else self.calibrator.logits(evidence)

    def decide_from(self, logits: AnyArray, ood_scores: Decisions) -> Decisions:
        """The decisions from calibrated logits. It takes NumPy arrays, and JAX's when it is traced for an export."""
        # In float64, confident rows do not all round to 1.
        probabilities = self.link.probabilities(logits.astype(float))
        return apply_rules(self.rules, self.link.decide(probabilities) | ood_scores)

    def ood_scores(self, evidence: Evidence) -> Decisions:
        """Each row's "distance" and "novelty", or nothing if the evidence cannot give them."""
        if self.detector is None or not has_features(evidence, FEATURES):
            return {}
        distances = self.detector.distances(evidence)
        return {"distance": distances, "novelty": self.detector.score(distances)}

    def all_logits(self, evidence: Evidence) -> dict[str, np.ndarray]:
        """The raw logits, and those of every calibrator that this evidence serves."""
        logits = {RAW: evidence.logits}
        for name, calibrator in self.calibrators.items():
            if has_features(evidence, calibrator.features):
                logits[name] = calibrator.logits(evidence)
        return logits

    def abstentions(self, rows: ScoredRows) -> Decisions:
        """The decisions of the rules that abstain, on rows that the calibration kept."""
        return apply_rules([rule for rule in self.rules if rule.abstains], rows.decisions)

    def rule(self, kind: type[SomeRule]) -> SomeRule | None:
        """Its rule of this kind, if it has one."""
        return next((rule for rule in self.rules if isinstance(rule, kind)), None)

    @property
    def calibrator(self) -> FittedCalibrator | None:
        """The calibrator in use."""
        return None if self.method == RAW else self.calibrators[self.method]

    @property
    def features(self) -> tuple[str, ...]:
        """The features that `decide` reads."""
        if self.detector is not None:
            return FEATURES
        return () if self.calibrator is None else self.calibrator.features

    @property
    def all_features(self) -> tuple[str, ...]:
        """The features that `decide` or `all_logits` reads."""
        names = [name for calibrator in self.calibrators.values() for name in calibrator.features]
        return tuple(dict.fromkeys([*names, *self.features]))

    @property
    def calibrated_in(self) -> str:
        """The dtype that its guarantees are for. One that records none is taken to be for float32."""
        return self.dtype or FLOAT32

    @property
    def fitted_on(self) -> np.ndarray:
        """The sorted fingerprints of the rows that fitted it, where they are known."""
        return fingerprints.NONE if self.kept is None or self.kept.fitted_on is None else self.kept.fitted_on

    @property
    def rejects_ood(self) -> bool:
        rejection = self.rule(OODRejection)
        return rejection is not None and rejection.max_novelty is not None

    @property
    def leading_names(self) -> tuple[str, ...]:
        return self.link.leading_names(self.classes)

    @property
    def temperature(self) -> float | None:
        fitted = self.calibrators.get(Temperature.name)
        return None if fitted is None else temperature_of(fitted)

    @property
    def plugin(self) -> tuple[Plugin, Weights] | None:
        for fitted in self.calibrators.values():
            if isinstance(fitted.calibrator, PluginCalibrator):
                return fitted.calibrator.plugin, fitted.weights
        return None

    @property
    def flexible_calibrators(self) -> dict[str, Calibrator]:
        """Those that learn from the labels which class is right: all but the temperature and the plug-in."""
        return {
            name: fitted.calibrator
            for name, fitted in self.calibrators.items()
            if isinstance(fitted.calibrator, Calibrator) and name != Temperature.name
        }
