"""The comparisons that the two papers make, with their published figures.

CUE: Li et al., 2023, https://arxiv.org/abs/2306.03598
CME: Li et al., 2022, https://arxiv.org/abs/2211.03041
CME's baselines: Desai and Durrett, 2020, https://arxiv.org/abs/2003.07892
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from cue_jax.methods.bayesian import BayesianPlugin
from cue_jax.methods.cme import CME, ConfidenceHinge
from cue_jax.methods.cue import CUE, ReleasedCUE
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.methods.mixup import ManifoldMixup, SaliencyMixup
from cue_jax.methods.objective import CrossEntropy, Objective
from cue_jax.sweeps.config import Method, Sweep
from cue_jax.training.recipes import cme_recipe, cue_recipe

# ruff: noqa: E501

_SMOOTHING = 0.1
_HINGE_WEIGHTS = (0.05, 1.0)

# fmt: off
# CUE's Table 1, as (accuracy, ECE).
_CUE_COLUMNS = ("Fine-tuned", "Label smoothing", "MC dropout", "Bayesian plug-in", "CUE")
_CUE_TABLE = {
    ("cola", "albert"): ((0.7923, 0.0834), (0.7699, 0.0625), (0.7893, 0.0854), (0.7973, 0.0936), (0.8038, 0.0444)),
    ("cola", "bert"): ((0.8000, 0.0995), (0.8036, 0.0967), (0.8008, 0.0987), (0.6104, 0.1095), (0.8123, 0.0677)),
    ("cola", "distilbert"): ((0.7634, 0.0842), (0.7632, 0.0765), (0.7787, 0.0897), (0.7659, 0.0966), (0.7831, 0.0738)),
    ("cola", "roberta"): ((0.8050, 0.1100), (0.8165, 0.1079), (0.8056, 0.1074), (0.7992, 0.1228), (0.8075, 0.0465)),
    ("emotion", "albert"): ((0.9284, 0.0348), (0.9310, 0.0231), (0.9331, 0.0326), (0.9265, 0.0411), (0.9269, 0.0282)),
    ("emotion", "bert"): ((0.9296, 0.0335), (0.9295, 0.0289), (0.9285, 0.0325), (0.9274, 0.0402), (0.9259, 0.0289)),
    ("emotion", "distilbert"): ((0.9287, 0.0393), (0.9264, 0.0353), (0.9298, 0.0388), (0.9315, 0.0406), (0.9295, 0.0265)),
    ("emotion", "roberta"): ((0.9279, 0.0384), (0.9301, 0.0341), (0.9305, 0.0315), (0.9290, 0.0412), (0.9286, 0.0313)),
    ("goemotions", "albert"): ((0.6193, 0.0446), (0.6219, 0.0353), (0.6152, 0.0345), (0.6187, 0.0864), (0.6176, 0.0395)),
    ("goemotions", "bert"): ((0.6266, 0.0537), (0.6268, 0.0492), (0.6266, 0.0548), (0.6296, 0.0775), (0.6282, 0.0326)),
    ("goemotions", "distilbert"): ((0.6231, 0.0566), (0.6233, 0.0520), (0.6224, 0.0623), (0.6237, 0.0802), (0.6253, 0.0208)),
    ("goemotions", "roberta"): ((0.6226, 0.0602), (0.6215, 0.0554), (0.6217, 0.0604), (0.6227, 0.0881), (0.6255, 0.0316)),
    ("mnli", "albert"): ((0.8362, 0.0465), (0.8327, 0.0364), (0.8367, 0.0470), (0.8339, 0.0527), (0.8331, 0.0338)),
    ("mnli", "bert"): ((0.8286, 0.0321), (0.8265, 0.0317), (0.8287, 0.0315), (0.3469, 0.1456), (0.8283, 0.0262)),
    ("mnli", "distilbert"): ((0.8067, 0.0376), (0.8049, 0.0319), (0.8066, 0.0383), (0.8059, 0.0424), (0.8058, 0.0229)),
    ("mnli", "roberta"): ((0.8569, 0.0368), (0.8551, 0.0255), (0.8586, 0.0403), (0.8528, 0.0416), (0.8526, 0.0262)),
}

# CUE's supplement, Tables 2 and 3, as (accuracy, ECE).
_ABLATION_COLUMNS = ("CUE, KL instead", "CUE, Wasserstein instead", "CUE, no orthogonality")
_ABLATION_TABLE = {
    ("cola", "bert"): ((0.8072, 0.1090), (0.8044, 0.1111), (0.8042, 0.1121)),
    ("emotion", "bert"): ((0.9270, 0.0431), (0.9275, 0.0441), (0.9268, 0.0430)),
    ("goemotions", "bert"): ((0.6298, 0.0695), (0.6263, 0.0600), (0.6291, 0.0615)),
    ("mnli", "bert"): ((0.8294, 0.0418), (0.8291, 0.0344), (0.8281, 0.0370)),
}

# CME's Table 3, test accuracy in percent, as (in domain, out of domain).
_CME_COLUMNS = ("Cross-entropy", "CME")
_CME_TABLE = {
    ("snli", "bert"): ((90.04, 73.52), (90.22, 73.81)),
    ("snli", "roberta"): ((91.23, 78.79), (91.37, 79.45)),
    ("qqp", "bert"): ((90.27, 87.63), (90.52, 87.46)),
    ("qqp", "roberta"): ((91.11, 86.72), (91.05, 86.44)),
    ("swag", "bert"): ((79.40, 34.48), (78.94, 34.75)),
    ("swag", "roberta"): ((82.45, 41.68), (82.47, 41.92)),
}

# Desai and Durrett's ECE in percent: raw and after temperature in domain, and then the same out of domain.
_BASELINE_COLUMNS = ("Cross-entropy", "Cross-entropy, smoothed")
_BASELINE_TABLE = {
    ("snli", "bert"): ((2.54, 1.14, 7.03, 3.61), (7.12, 8.37, 3.74, 4.05)),
    ("snli", "roberta"): ((1.93, 0.84, 3.62, 1.46), (6.38, 8.70, 4.50, 5.93)),
    ("qqp", "bert"): ((2.71, 0.97, 8.51, 7.15), (6.33, 8.16, 6.30, 5.78)),
    ("qqp", "roberta"): ((2.33, 0.88, 9.55, 7.86), (6.11, 8.69, 8.91, 5.31)),
    ("swag", "bert"): ((2.49, 0.85, 12.62, 12.83), (10.01, 10.89, 5.73, 5.34)),
    ("swag", "roberta"): ((1.76, 0.76, 11.93, 11.22), (8.81, 11.40, 2.14, 2.23)),
}
# fmt: on


def cue_sweep(tasks: Sequence[str], backbones: Sequence[str], *, ablations: bool = False) -> Sweep:
    """The experiments that repeat the CUE paper's comparison of methods, its Table 1.

    Args:
        tasks: Any tasks that `Data` knows. The paper uses "cola", "emotion", "goemotions" and "mnli".
        backbones: Each is "bert", "roberta", "distilbert" or "albert".
        ablations: Compare variants of CUE's loss instead, as in the supplement's Tables 2 and 3.

    Returns:
        A `Sweep` for `sweep`, with five seeds and the published figures. It has a setting for each task with each
        backbone, named "task, backbone".

    Example:
        >>> import cue_jax
        >>> sweep = cue_jax.cue_sweep(["cola"], ["bert", "albert"])
        >>> list(sweep.settings)
        ['cola, bert', 'cola, albert']
        >>> sweep.published["cola, bert", "CUE", "test"]["accuracy"]
        0.8123
    """
    methods = {"Fine-tuned": Method(), "Temperature": Method(temperature=True), "CUE": Method(afterwards=CUE())}
    if ablations:
        # From the usual start the decoder is orthogonal, with or without the term.
        ablated = functools.partial(CUE, random_start=True)
        methods |= {
            "CUE, random start": Method(afterwards=ablated()),
            "CUE, KL instead": Method(afterwards=ablated(orthogonality=0, gaussian_prior=1)),
            "CUE, Wasserstein instead": Method(afterwards=ablated(orthogonality=0, wasserstein=1)),
            "CUE, no orthogonality": Method(afterwards=ablated(orthogonality=0)),
            "CUE, KL added": Method(afterwards=ablated(gaussian_prior=1)),
            "CUE, Wasserstein added": Method(afterwards=ablated(wasserstein=1)),
        }
    else:
        methods |= {
            "CUE, released recipe": Method(afterwards=ReleasedCUE()),
            "Bayesian plug-in": Method(afterwards=BayesianPlugin()),
            "MC dropout, head": Method(afterwards=MCDropout(head_only=True)),
            "MC dropout": Method(afterwards=MCDropout()),
            "Label smoothing": Method(objectives=[CrossEntropy(label_smoothing=_SMOOTHING)]),
        }
    settings = {}
    published = {}
    for task, backbone in itertools.product(tasks, backbones):
        setting = f"{task}, {backbone}"
        settings[setting] = cue_recipe(task, backbone)
        for columns, table in ((_CUE_COLUMNS, _CUE_TABLE), (_ABLATION_COLUMNS, _ABLATION_TABLE)):
            for method, (accuracy, ece) in zip(columns, table.get((task, backbone), ()), strict=False):
                published[setting, method, "test"] = {"accuracy": accuracy, "ece": ece}
    return Sweep(settings=settings, methods=methods, seeds=range(5), published=published)


def cme_sweep(tasks: Sequence[str], backbones: Sequence[str]) -> Sweep:
    """The experiments that repeat the CME paper's comparison of methods, its Tables 2 and 3.

    They include CME's released form, which follows the authors' code, and its control, a hinge on confidence alone.

    Args:
        tasks: Any tasks that `Data` knows. The paper uses "snli", "qqp" and "swag".
        backbones: Each is "bert" or "roberta".

    Returns:
        A `Sweep` for `sweep`, with five seeds and the published figures. It has a setting for each task with each
        backbone, named "task, backbone".

    Example:
        >>> import cue_jax
        >>> sweep = cue_jax.cme_sweep(["snli", "qqp"], ["bert"])
        >>> list(sweep.settings)
        ['snli, bert', 'qqp, bert']
        >>> [objective.weight for objective in sweep.methods["CME"].objectives]
        [0.05, 1.0]
    """
    plain: dict[str, list[Objective]] = {
        "Cross-entropy": [CrossEntropy()],
        "Manifold mixup": [ManifoldMixup()],
        "Saliency mixup": [SaliencyMixup()],
        "CME": [CME(weight=weight) for weight in _HINGE_WEIGHTS],
    }
    methods: dict[str, Method] = {}
    for name, objectives in plain.items():
        smoothed = [dataclasses.replace(objective, label_smoothing=_SMOOTHING) for objective in objectives]
        methods[name] = Method(objectives=objectives)
        methods[f"{name}, smoothed"] = Method(objectives=smoothed)
    methods["CME, released form"] = Method(objectives=[CME(weight=weight, released=True) for weight in _HINGE_WEIGHTS])
    methods["Confidence hinge"] = Method(objectives=[ConfidenceHinge(weight=weight) for weight in _HINGE_WEIGHTS])

    settings = {}
    published: dict[tuple[str, str, str], dict[str, float]] = {}
    for task, backbone in itertools.product(tasks, backbones):
        setting = f"{task}, {backbone}"
        settings[setting] = cme_recipe(task, backbone)
        for method, accuracies in zip(_CME_COLUMNS, _CME_TABLE.get((task, backbone), ()), strict=False):
            for split, accuracy in zip(("test", "ood"), accuracies, strict=True):
                published[setting, method, split] = {"accuracy": accuracy / 100}
        for method, errors in zip(_BASELINE_COLUMNS, _BASELINE_TABLE.get((task, backbone), ()), strict=False):
            for split, (raw, scaled) in (("test", errors[:2]), ("ood", errors[2:])):
                figures = published.setdefault((setting, method, split), {})
                figures.update(ece=raw / 100, ece_temperature=scaled / 100)
    return Sweep(settings=settings, methods=methods, seeds=range(5), published=published)
