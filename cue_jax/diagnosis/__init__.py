"""Checks that a machine trains correctly, on a random model and made-up rows."""
