"""The comparisons that the two papers make, with their published figures."""

import dataclasses
import itertools
from collections.abc import Sequence

from cue_jax.config import published
from cue_jax.config.recipes import cme_recipe, cue_recipe
from cue_jax.config.sweep import Method, Sweep
from cue_jax.methods.bayesian import BayesianPlugin
from cue_jax.methods.cme import CME
from cue_jax.methods.confidence_hinge import ConfidenceHinge
from cue_jax.methods.cross_entropy import CrossEntropy
from cue_jax.methods.cue import CUE
from cue_jax.methods.manifold_mixup import ManifoldMixup
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.methods.objective import Objective
from cue_jax.methods.released_cue import ReleasedCUE
from cue_jax.methods.saliency_mixup import SaliencyMixup

_SMOOTHING = 0.1
_WEIGHTS = (0.05, 1.0)
_CUE_COLUMNS = ("Fine-tuned", "Label smoothing", "MC dropout", "Bayesian plug-in", "CUE")
_ABLATION_COLUMNS = ("CUE, KL instead", "CUE, Wasserstein instead", "CUE, no orthogonality")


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
        >>> plan = cue_jax.cue_sweep(["cola"], ["bert", "albert"])
        >>> list(plan.settings)
        ['cola, bert', 'cola, albert']
        >>> plan.published["cola, bert", "CUE", "test"]["accuracy"]
        0.8123
    """
    methods = {"Fine-tuned": Method(), "Temperature": Method(temperature=True), "CUE": Method(afterwards=CUE())}
    if ablations:
        methods |= {
            "CUE, KL instead": Method(afterwards=CUE(orthogonality=0, gaussian_prior=1)),
            "CUE, Wasserstein instead": Method(afterwards=CUE(orthogonality=0, wasserstein=1)),
            "CUE, no orthogonality": Method(afterwards=CUE(orthogonality=0)),
            "CUE, KL added": Method(afterwards=CUE(gaussian_prior=1)),
            "CUE, Wasserstein added": Method(afterwards=CUE(wasserstein=1)),
        }
    else:
        methods |= {
            "CUE, released recipe": Method(afterwards=ReleasedCUE()),
            "Bayesian plug-in": Method(afterwards=BayesianPlugin()),
            "MC dropout, head": Method(afterwards=MCDropout(head_only=True)),
            "MC dropout": Method(afterwards=MCDropout()),
            "Label smoothing": Method(objectives=[CrossEntropy(label_smoothing=_SMOOTHING)]),
        }
    pairs = list(itertools.product(tasks, backbones))
    figures = {
        (", ".join(pair), method, "test"): {"accuracy": accuracy, "ece": ece}
        for pair in pairs
        for columns, table in ((_CUE_COLUMNS, published.CUE_TABLE), (_ABLATION_COLUMNS, published.CUE_ABLATIONS))
        for method, (accuracy, ece) in zip(columns, table.get(pair, ()), strict=False)
    }
    settings = {", ".join(pair): cue_recipe(*pair) for pair in pairs}
    return Sweep(settings=settings, methods=methods, seeds=range(5), published=figures)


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
        >>> plan = cue_jax.cme_sweep(["snli", "qqp"], ["bert"])
        >>> list(plan.settings)
        ['snli, bert', 'qqp, bert']
        >>> [objective.weight for objective in plan.methods["CME"].objectives]
        [0.05, 1.0]
    """
    plain: dict[str, list[Objective]] = {
        "Cross-entropy": [CrossEntropy()],
        "Manifold mixup": [ManifoldMixup()],
        "Saliency mixup": [SaliencyMixup()],
        "CME": [CME(weight=weight) for weight in _WEIGHTS],
    }
    methods: dict[str, Method] = {}
    for name, objectives in plain.items():
        smoothed = [dataclasses.replace(objective, label_smoothing=_SMOOTHING) for objective in objectives]
        methods |= {name: Method(objectives=objectives), f"{name}, smoothed": Method(objectives=smoothed)}
    methods["CME, released form"] = Method(objectives=[CME(weight=weight, released=True) for weight in _WEIGHTS])
    methods["Confidence hinge"] = Method(objectives=[ConfidenceHinge(weight=weight) for weight in _WEIGHTS])

    pairs = list(itertools.product(tasks, backbones))
    figures: dict[tuple[str, str, str], dict[str, float]] = {}
    for pair, (side, split) in itertools.product(pairs, enumerate(("test", "ood"))):
        name = ", ".join(pair)
        for method, accuracies in zip(("Cross-entropy", "CME"), published.CME_ACCURACY.get(pair, ()), strict=False):
            figures[name, method, split] = {"accuracy": accuracies[side] / 100}
        for method, errors in zip(
            ("Cross-entropy", "Cross-entropy, smoothed"), published.BASELINE_ECE.get(pair, ()), strict=False
        ):
            raw, scaled = errors[2 * side : 2 * side + 2]
            figures.setdefault((name, method, split), {}).update(ece=raw / 100, ece_temperature=scaled / 100)
    settings = {", ".join(pair): cme_recipe(*pair) for pair in pairs}
    return Sweep(settings=settings, methods=methods, seeds=range(5), published=figures)
