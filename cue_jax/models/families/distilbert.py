"""DistilBERT: no segments, no dropout after attention's output, and a ReLU head."""

from collections.abc import Mapping
from typing import Any

from cue_jax.models.architecture import Architecture, Family
from cue_jax.models.families import bert


def architecture(config: Mapping[str, Any]) -> Architecture:
    dropout = config.get("dropout", 0.1)
    return Architecture(
        vocabulary=config["vocab_size"],
        positions=config["max_position_embeddings"],
        segments=0,
        width=config["dim"],
        embedding_width=config["dim"],
        inner_width=config["hidden_dim"],
        layers=config["n_layers"],
        heads=config["n_heads"],
        activation=config.get("activation", "gelu"),
        norm_epsilon=1e-12,
        hidden_dropout=dropout,
        attention_dropout=config.get("attention_dropout", 0.1),
        attention_output_dropout=0.0,
        inner_dropout=dropout,
        head_dropout=config.get("seq_classif_dropout", 0.2),
        head_activation="relu",
        pooler=False,
    )


_HEAD_NAMES = {"dense": "pre_classifier", "output": "classifier"}

FAMILY = Family(
    class_prefix="DistilBert",
    architecture=architecture,
    encoder_names={
        **bert.EMBEDDING_NAMES,
        "layers.{}.query": "transformer.layer.{}.attention.q_lin",
        "layers.{}.key": "transformer.layer.{}.attention.k_lin",
        "layers.{}.value": "transformer.layer.{}.attention.v_lin",
        "layers.{}.merge": "transformer.layer.{}.attention.out_lin",
        "layers.{}.attention_norm": "transformer.layer.{}.sa_layer_norm",
        "layers.{}.expand": "transformer.layer.{}.ffn.lin1",
        "layers.{}.contract": "transformer.layer.{}.ffn.lin2",
        "layers.{}.output_norm": "transformer.layer.{}.output_layer_norm",
    },
    head_names=_HEAD_NAMES,
    choice_head_names=_HEAD_NAMES,
)
