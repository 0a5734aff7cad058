"""The calibrators and rules by name, for the command line and for saved runs."""

from collections.abc import Sequence

from cue_jax.calibration.calibrator import Calibrator
from cue_jax.calibration.calibrators.matrix import Matrix
from cue_jax.calibration.calibrators.probe import Probe
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.calibration.guarantees import Guarantees
from cue_jax.calibration.rule import Rule
from cue_jax.calibration.rules.abstention import Abstention
from cue_jax.calibration.rules.class_abstention import ClassAbstention
from cue_jax.calibration.rules.class_label_sets import ClassLabelSets
from cue_jax.calibration.rules.label_sets import LabelSets
from cue_jax.calibration.rules.unfamiliar import Unfamiliar
from cue_jax.data.class_values import by_class
from cue_jax.errors import require

# The simplest first, which is the order in which `auto` prefers them.
CALIBRATORS: dict[str, type[Calibrator]] = {kind.name: kind for kind in (Temperature, Matrix, Probe)}
# The gate first, as the limit on risk is about the rows that it lets through.
RULES: dict[str, type[Rule]] = {kind.name: kind for kind in (Unfamiliar, Abstention, LabelSets)}
# Their forms that have "class_thresholds".
CLASS_RULES: dict[str, type[Rule]] = {kind.name: kind for kind in (ClassAbstention, ClassLabelSets)}


def rules_for(wanted: Guarantees, classes: Sequence[str], *, has_model: bool, multiple_choice: bool) -> list[Rule]:
    """It refuses those that cannot serve, so commands also call it before they do any work."""
    has_class_limits = wanted.per_class or wanted.class_risk
    require(
        not (has_class_limits and multiple_choice),
        "--per-class and --class-risk need classes, but in multiple choice a label is only a position.",
    )
    require(
        has_model or wanted.unfamiliar in ("auto", None),
        "--unfamiliar reads the model's layers, so it needs --model with --data, not --logits.",
    )
    rules: list[Rule] = []
    if wanted.gate is not None and has_model:
        rules.append(Unfamiliar(share=wanted.gate))
    if wanted.max_risk is not None:
        limit = {"max_risk": wanted.max_risk, "assurance": wanted.assurance}
        own = by_class(wanted.class_risk, classes, "--class-risk")
        rules.append(
            ClassAbstention(**limit, per_class=wanted.per_class, class_risk=own)
            if has_class_limits
            else Abstention(**limit)
        )
    if wanted.coverage is not None:
        rules.append(
            ClassLabelSets(coverage=wanted.coverage, class_count=len(classes))
            if wanted.per_class
            else LabelSets(coverage=wanted.coverage)
        )
    return rules
