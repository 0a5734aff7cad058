"""The names that people see for methods and metrics, and which metrics they are shown."""

from collections.abc import Mapping
from typing import NamedTuple

from cue_jax.models.links import SIGMOID, Link

_TITLES = {
    "raw": "Uncalibrated",
    "temperature": "Temperature",
    "ood_temperature": "Temperature fitted out of domain",
    "matrix": "Matrix scaling",
    "probe": "Layer probe",
    "curved": "Curved probe",
    "cue": "CUE",
    "cue_released": "CUE, released recipe",
    "bayesian": "Bayesian plug-in",
    "mc_dropout": "MC dropout",
}
_ZERO_SHOT_TITLES = {"raw": "Class names alone", "temperature": "Class names, scaled"}


class Glossary(NamedTuple):
    """The words for one kind of classifier."""

    titles: Mapping[str, str]
    # A method's name within a sentence, where that is not its title.
    names: Mapping[str, str]
    # Each metric's heading and meaning.
    metrics: Mapping[str, tuple[str, str]]
    # The metrics in a terminal, with short headings, and the one among them whose interval is shown too.
    columns: Mapping[str, str]
    with_interval: str
    in_notebooks: tuple[str, ...]

    def title(self, method: str) -> str:
        return self.titles.get(method, method)

    def name(self, method: str) -> str:
        return self.names.get(method, self.title(method))


SINGLE_LABEL = Glossary(
    titles=_TITLES,
    names={
        "temperature": "temperature scaling",
        "matrix": "matrix scaling",
        "probe": "the layer probe",
        "curved": "the curved probe",
        "bayesian": "the Bayesian plug-in",
    },
    metrics={
        "accuracy": ("Accuracy", "the share of right labels"),
        "ece": ("Calibration error (ECE)", "the mean gap between confidence and accuracy"),
        "ece_noise_floor": ("Its noise floor", "what a perfectly calibrated model would show on this many rows"),
        "nll": ("Log loss (NLL)", "punishes confident errors; lower is better"),
        "brier": ("Brier score", "the squared error of the probabilities; lower is better"),
        "macro_f1": ("Macro-F1", "every class counts equally"),
        "entropy": ("Entropy", "0 is certain, 1 is a blind guess"),
        "equal_mass_ece": ("Equal-mass ECE", "with equally many rows in each group"),
        "classwise_ece": ("Class-wise ECE", "over every class's probability, not only the top one"),
        "mce": ("Largest calibration error", "the worst group's gap"),
        "aurc": ("AURC", "the mean error under the abstention curve; lower is better"),
        "auroc": ("AUROC for errors", "the chance that a right row is surer than a wrong one"),
    },
    columns={"accuracy": "Accuracy", "macro_f1": "Macro-F1", "ece": "ECE", "nll": "NLL", "brier": "Brier"},
    with_interval="ece",
    in_notebooks=("accuracy", "nll", "ece", "brier"),
)

MULTI_LABEL = Glossary(
    titles=_TITLES | {"matrix": "Per-label scaling"},
    names={
        "temperature": "one temperature",
        "matrix": "per-label scaling",
        "probe": "the layer probe",
        "curved": "the curved probe",
    },
    metrics={
        "nll": ("Log loss (NLL)", "punishes confident errors; a mean over rows and labels; lower is better"),
        "brier": ("Brier score", "the squared error of a label's probability; lower is better"),
        "micro_f1": ("Micro-F1", "of the labels above 50%; every true label counts equally"),
        "macro_f1": ("Macro-F1", "of the labels above 50%; every kind of label counts equally"),
        "accuracy": ("Exact match", "the share of rows with all their labels right"),
        "ece": ("Pooled ECE", "small for any model, as most labels are plainly absent"),
    },
    columns={"nll": "NLL", "brier": "Brier", "micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "accuracy": "Exact match"},
    with_interval="nll",
    in_notebooks=("nll", "brier", "micro_f1", "macro_f1"),
)


def glossary_of(link: Link, *, zero_shot: bool = False) -> Glossary:
    glossary = MULTI_LABEL if link == SIGMOID else SINGLE_LABEL
    if zero_shot:
        return glossary._replace(titles={**glossary.titles, **_ZERO_SHOT_TITLES})
    return glossary
