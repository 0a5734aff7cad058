"""The settings of a run or a sweep, the papers' recipes, and the files that return them."""
