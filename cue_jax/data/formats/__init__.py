"""One file a format. Each gives a `Table`; `cue_jax.data.reading` picks among them."""
