"""XLM-RoBERTa and CamemBERT: RoBERTa under other names, with other tokenizers."""

import dataclasses

from cue_jax.models.families import roberta

FAMILY = dataclasses.replace(roberta.FAMILY, class_prefix="XLMRoberta")
CAMEMBERT = dataclasses.replace(roberta.FAMILY, class_prefix="Camembert")
