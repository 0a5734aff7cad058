"""The CME paper's Tables 2 and 3 and Figure 1: three tasks, two backbones, five seeds.

    cue-jax sweep --config sweep_cme --out runs/sweep_cme --dry-run

That is over 300 fine-tunes, and needs accelerators. For a part of it, copy this file and shorten the lists.
TwitterPPDB is not on the hub: for QQP's out-of-domain columns, set `data.ood` in those settings.
"""

import cue_jax


def get_config() -> cue_jax.Sweep:
    return cue_jax.cme_sweep(["snli", "qqp", "swag"], ["bert", "roberta"])
