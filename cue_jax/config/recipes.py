"""Each paper's training settings, for any of its tasks and backbones."""

from cue_jax.calibration.guarantees import Guarantees
from cue_jax.config.training import Config
from cue_jax.data.splits import Data
from cue_jax.errors import require, suggestion
from cue_jax.methods.cme import CME
from cue_jax.methods.cue import CUE

BACKBONES = {
    "albert": "albert/albert-base-v2",
    "bert": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
}
# Neither paper abstains, so all of dev picks the epoch and fits the temperature.
_NO_RULES = Guarantees(max_risk=None)


def cme_recipe(task: str, backbone: str = "bert") -> Config:
    """The CME paper's settings for "bert" or "roberta", with no plug-in."""
    known = ("bert", "roberta")
    require(backbone in known, f"The CME paper has no settings for {backbone!r}. {suggestion(backbone, known)}")
    roberta = backbone == "roberta"
    return Config(
        model=BACKBONES[backbone],
        data=Data(task=task),
        objective=CME(weight=1.0 if roberta else 0.05),
        epochs=3,
        batch_size=8 if task == "swag" else 16 if roberta else 32,
        learning_rate=1e-5 if roberta else 2e-5,
        weight_decay=0.1 if roberta else 0.0,
        guarantees=_NO_RULES,
    )


def cue_recipe(task: str, backbone: str = "bert") -> Config:
    """The CUE paper's settings for "bert", "roberta", "distilbert" or "albert"."""
    require(backbone in BACKBONES, f"The CUE paper has no {backbone!r}. {suggestion(backbone, BACKBONES)}")
    return Config(
        model=BACKBONES[backbone],
        data=Data(task=task),
        plugin=CUE(),
        epochs=20,
        batch_size=16,
        learning_rate=2e-5,
        guarantees=_NO_RULES,
    )
