"""MiniLM on NLU++ (Casanueva et al., 2022), whose rows have any number of intents. It suits a laptop.

    cue-jax train --config nlupp_labels --data.train 'nlupp/data/banking/fold*.json'

The data has no fixed splits, so dev and test rows are cut from it.
"""

import cue_jax


def get_config() -> cue_jax.Config:
    return cue_jax.Config(
        model="sentence-transformers/all-MiniLM-L6-v2",
        data=cue_jax.Data(held_out=0.25),
        multi_label=True,
        plugin=cue_jax.CUE(),
        epochs=15,
        batch_size=16,
        learning_rate=3e-4,
        schedule="linear",
        warmup=0.1,
        max_length=64,
    )
