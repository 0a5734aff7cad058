"""The encoder and the head, a file for each family and each kind of layer, and their checkpoints."""
