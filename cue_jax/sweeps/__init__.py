"""The parts of `sweep`: its cells, the analyses within a cell, and the comparison of cells."""
