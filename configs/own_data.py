"""A config to copy for your own labelled file.

    cue-jax train --config own_data --data.train tickets.csv

`cue-jax fit` needs no config, and is the better start. Use this one to choose the objective or the training settings.
The file needs a text column and a label column. Dev and test rows are cut from it, unless you give
--data.dev and --data.test. MiniLM trains on a laptop; with an accelerator, try a base model at rate 2e-5.
"""

import cue_jax


def get_config() -> cue_jax.Config:
    return cue_jax.Config(
        model="sentence-transformers/all-MiniLM-L6-v2",
        data=cue_jax.Data(train=None),
        reading=cue_jax.ReadOptions(text_column=None, label_column=None),
        objective=cue_jax.CrossEntropy(),
        plugin=cue_jax.CUE(),
        cosine_head=True,
        epochs=3,
        min_steps=200,
        keep="last",
        learning_rate=1e-4,
        schedule="linear",
        warmup=0.1,
        guarantees=cue_jax.Guarantees(max_risk=0.05),
    )
