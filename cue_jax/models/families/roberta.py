"""RoBERTa: BERT's layers, positions that start after the padding id, and a head of its own."""

import dataclasses

from pydantic import NonNegativeInt

from cue_jax.models.architecture import Architecture, Family
from cue_jax.models.families import bert


class Settings(bert.Settings):
    pad_token_id: NonNegativeInt = 1


def architecture(config: Settings) -> Architecture:
    base = bert.architecture(config)
    return dataclasses.replace(
        base,
        first_position=config.pad_token_id + 1,
        head_input_dropout=None if config.multiple_choice else base.head_dropout,
        pooler=config.multiple_choice,
    )


FAMILY = Family(
    class_prefix="Roberta",
    prefix="roberta.",
    settings=Settings,
    architecture=architecture,
    encoder_names=bert.FAMILY.encoder_names,
    head_names={"dense": "classifier.dense", "output": "classifier.out_proj"},
    choice_head_names={"dense": "roberta.pooler.dense", "output": "classifier"},
    leftovers=("lm_head.",),
)
