"""Calibrators, which turn a frozen classifier's evidence into calibrated logits. Register a new one here."""

from cue_jax.calibration.calibrators.base import Calibrator
from cue_jax.calibration.calibrators.matrix import LabelScaling, Matrix
from cue_jax.calibration.calibrators.probe import CurvedProbe, Probe
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.models.links import SIGMOID, SOFTMAX, Link

# By link and name. The simplest comes first, as "auto" prefers them in this order.
CALIBRATORS: dict[Link, dict[str, type[Calibrator]]] = {
    SOFTMAX: {kind.name: kind for kind in (Temperature, Matrix, Probe, CurvedProbe)},
    SIGMOID: {kind.name: kind for kind in (Temperature, LabelScaling, Probe, CurvedProbe)},
}
