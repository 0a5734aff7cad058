"""Which words make a classifier unsure, and whether such answers can be trusted."""
