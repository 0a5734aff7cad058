"""RoBERTa: BERT's layers, positions that start after the padding id, and a head of its own."""

import dataclasses

from pydantic import NonNegativeInt

from cue_jax.models.architecture import Architecture, Family
from cue_jax.models.families import bert


class Settings(bert.Settings):
    pad_token_id: NonNegativeInt = 1


def architecture(config: Settings) -> Architecture:
    base = bert.architecture(config)
    uses_pooler = "RobertaForMultipleChoice" in (config.architectures or ())
    return dataclasses.replace(
        base,
        first_position=config.pad_token_id + 1,
        head_input_dropout=0.0 if uses_pooler else base.head_dropout,
        pooler=uses_pooler,
    )


FAMILY = Family(
    class_prefix="Roberta",
    settings=Settings,
    architecture=architecture,
    encoder_names=bert.FAMILY.encoder_names,
    head_names={"dense": "classifier.dense", "output": "classifier.out_proj"},
    choice_head_names={"dense": "roberta.pooler.dense", "output": "classifier"},
    pretraining_heads=("lm_head.",),
)
