"""MiniLM on all of GoEmotions, whose rows have any number of 28 emotions. It suits a laptop.

    cue-jax train --config goemotions_labels
    cue-jax train --config goemotions_labels --data.train train.tsv --data.dev dev.tsv --data.test test.tsv

People often disagree on these labels, so a 5% limit on wrong yeses would allow few of them.
"""

import cue_jax


def get_config() -> cue_jax.Config:
    return cue_jax.Config(
        model="sentence-transformers/all-MiniLM-L6-v2",
        data=cue_jax.Data(task="goemotions"),
        multi_label=True,
        plugin=cue_jax.CUE(epochs=5),
        epochs=1,
        learning_rate=2e-4,
        schedule="linear",
        warmup=0.05,
        max_length=64,
        guarantees=cue_jax.Guarantees(max_risk=0.2),
    )
