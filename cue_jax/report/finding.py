"""One statement of a verdict."""

from typing import NamedTuple


class Finding(NamedTuple):
    headline: str
    detail: str
