"""The quick start's reviews, as text to time things on."""

import csv
import re

from cue_jax.config.loading import shipped_folder


def reviews() -> list[str]:
    with (shipped_folder() / "data" / "reviews.csv").open(encoding="utf-8", newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]


def review_words() -> list[str]:
    return re.findall(r"[A-Za-z]+", " ".join(reviews()))
