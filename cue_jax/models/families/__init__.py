"""The supported values of a checkpoint's `model_type`."""

from cue_jax.models.families import albert, bert, distilbert, roberta

FAMILIES = {"albert": albert.FAMILY, "bert": bert.FAMILY, "distilbert": distilbert.FAMILY, "roberta": roberta.FAMILY}
