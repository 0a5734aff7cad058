"""One file for each kind of transformer layer, and the attention that they all call."""
