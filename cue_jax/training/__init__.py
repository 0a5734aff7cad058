"""One loop with logs and checkpoints, and the phases that it trains."""
