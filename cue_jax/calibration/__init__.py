"""From one forward pass to probabilities and decisions that can be trusted: one `fit`, and one `decide`."""
