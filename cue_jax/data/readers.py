"""How labelled rows are read for each link."""

from collections.abc import Callable, Mapping

from cue_jax.data.examples import Examples, read_examples
from cue_jax.data.multi_label import read_multi_label
from cue_jax.models.links import SIGMOID, SOFTMAX, Link

# Each takes a table, the options, the classes if they are known, and a way to ask for the model's.
READERS: Mapping[Link, Callable[..., Examples]] = {SOFTMAX: read_examples, SIGMOID: read_multi_label}
