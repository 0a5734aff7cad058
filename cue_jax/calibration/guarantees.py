"""What a calibrated model should guarantee."""

import dataclasses

from cue_jax.errors import require


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guarantees:
    """Decision rules to fit. They hold while new rows come from the same source as the labelled ones."""

    max_risk: float | None = 0.05
    """Abstain so that at most this share of the answers is wrong. None: never abstain."""
    assurance: float = 0.9
    """The chance, over the draw of the labelled rows, that the limit on risk holds."""
    coverage: float | None = None
    """Also give label sets that hold the true label at this rate, such as 0.9."""

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            flag = "--" + name.replace("_", "-")
            require(value is None or 0 < value < 1, f"{flag} is a fraction above 0 and below 1, not {value}.")

    @property
    def asked(self) -> bool:
        return self.max_risk is not None or self.coverage is not None
