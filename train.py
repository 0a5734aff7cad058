"""The same as `cue-jax train`."""

import sys

from cue_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
