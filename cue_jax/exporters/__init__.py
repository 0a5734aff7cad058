"""One file for each form in which a model leaves cue_jax."""
