"""The CUE paper's Table 1 and Figure 3: four tasks, four backbones, five seeds.

    cue-jax sweep --config sweep_cue --out runs/sweep_cue --dry-run

That is 160 fine-tunes, and needs an accelerator. For a part of it, copy this file and shorten the lists.
"""

import cue_jax


def get_config() -> cue_jax.Sweep:
    return cue_jax.cue_sweep(["cola", "goemotions", "emotion", "mnli"], ["albert", "distilbert", "bert", "roberta"])
