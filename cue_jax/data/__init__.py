"""From a file or a hub data set to packed batches of tokens."""
