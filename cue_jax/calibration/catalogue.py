"""The calibrators and rules by name, for the command line and for saved runs."""

from cue_jax.calibration.calibrator import Calibrator
from cue_jax.calibration.calibrators.matrix import Matrix
from cue_jax.calibration.calibrators.probe import Probe
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.calibration.guarantees import Guarantees
from cue_jax.calibration.rule import Rule
from cue_jax.calibration.rules.abstention import Abstention
from cue_jax.calibration.rules.label_sets import LabelSets

# The simplest first, which is the order in which `auto` prefers them.
CALIBRATORS: dict[str, type[Calibrator]] = {kind.name: kind for kind in (Temperature, Matrix, Probe)}
RULES: dict[str, type[Rule]] = {kind.name: kind for kind in (Abstention, LabelSets)}


def rules_for(wanted: Guarantees) -> list[Rule]:
    rules: list[Rule] = []
    if wanted.max_risk is not None:
        rules.append(Abstention(max_risk=wanted.max_risk, assurance=wanted.assurance))
    if wanted.coverage is not None:
        rules.append(LabelSets(coverage=wanted.coverage))
    return rules
