"""Each paper's training settings, for any of its tasks and backbones."""

from cue_jax.calibration.settings import Guarantees
from cue_jax.data.splits import Data
from cue_jax.errors import require, suggestion
from cue_jax.methods.cme import CME
from cue_jax.methods.cue import CUE
from cue_jax.training.config import Config

_BACKBONES = {
    "albert": "albert/albert-base-v2",
    "bert": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
}
# Neither paper abstains, so all of dev picks the epoch and fits the temperature.
_NO_RULES = Guarantees(max_risk=None)


def cme_recipe(task: str, backbone: str = "bert") -> Config:
    """The settings to train a model as the CME paper does (Li, Hu and Chen, 2022).

    Args:
        task: Any task that `Data` knows. The paper uses "snli", "qqp" and "swag".
        backbone: "bert" or "roberta".

    Returns:
        A `Config` for `train`, with the `CME` objective and then a temperature.

    Example:
        >>> import cue_jax
        >>> config = cue_jax.cme_recipe("snli", "roberta")
        >>> config.model, config.objective.weight, config.batch_size
        ('FacebookAI/roberta-base', 1.0, 16)
    """
    known = ("bert", "roberta")
    require(backbone in known, f"The CME paper has no settings for {backbone!r}. {suggestion(backbone, known)}")
    is_roberta = backbone == "roberta"
    batch_size = 16 if is_roberta else 32
    return Config(
        model=_BACKBONES[backbone],
        data=Data(task=task),
        objective=CME(weight=1.0 if is_roberta else 0.05),
        calibrator="temperature",
        cautious_temperature=False,
        epochs=3,
        batch_size=8 if task == "swag" else batch_size,
        learning_rate=1e-5 if is_roberta else 2e-5,
        weight_decay=0.1 if is_roberta else 0.0,
        guarantees=_NO_RULES,
    )


def cue_recipe(task: str, backbone: str = "bert") -> Config:
    """The settings to train a model as the CUE paper does (Li et al., 2023).

    Args:
        task: Any task that `Data` knows. The paper uses "cola", "emotion", "goemotions" and "mnli".
        backbone: "bert", "roberta", "distilbert" or "albert".

    Returns:
        A `Config` for `train`: plain fine-tuning, then the `CUE` plug-in as its calibrator.

    Example:
        >>> import cue_jax
        >>> config = cue_jax.cue_recipe("emotion")
        >>> config.model, config.plugin.name, config.epochs
        ('google-bert/bert-base-uncased', 'cue', 20)
    """
    require(backbone in _BACKBONES, f"The CUE paper has no {backbone!r}. {suggestion(backbone, _BACKBONES)}")
    return Config(
        model=_BACKBONES[backbone],
        data=Data(task=task),
        plugin=CUE(),
        calibrator="plugin",
        bins=9,
        epochs=20,
        batch_size=16,
        learning_rate=2e-5,
        guarantees=_NO_RULES,
    )
