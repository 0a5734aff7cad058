from cue_jax.cli import main

main()
