"""The CUE supplement's Tables 2 and 3 and Figures 2 and 3: the penalties on the latent space.

    cue-jax sweep --config sweep_cue_ablations --out runs/sweep_cue_ablations --dry-run

That is 20 fine-tunes, and needs an accelerator. In sweep_cue's folder it reuses that sweep's models.
"""

import cue_jax


def get_config() -> cue_jax.Sweep:
    return cue_jax.cue_sweep(["cola", "goemotions", "emotion", "mnli"], ["bert"], ablations=True)
