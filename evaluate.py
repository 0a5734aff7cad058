"""The same as `cue-jax evaluate`."""

import sys

from cue_jax.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
