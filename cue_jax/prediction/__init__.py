"""A classifier with its calibration, and what it says of each row."""
