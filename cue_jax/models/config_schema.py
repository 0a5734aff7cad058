"""What the values in a Hugging Face folder's JSON files have to be. Each family adds its own settings."""

from typing import Annotated, Any

from pydantic import Field, PositiveInt

from cue_jax.stored import Schema

CLASSES, CHOICES = "ForSequenceClassification", "ForMultipleChoice"

Rate = Annotated[float, Field(ge=0, lt=1)]


class ModelConfig(Schema):
    architectures: list[str] | None = None
    id2label: dict[str, Any] | None = None
    label2id: dict[str, Any] | None = None
    num_labels: int = Field(2, ge=0)
    problem_type: str | None = None
    initializer_range: float = Field(0.02, ge=0)
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt

    @property
    def multiple_choice(self) -> bool:
        return any(name.endswith(CHOICES) for name in (self.architectures or ())[:1])


class ShardIndex(Schema):
    weight_map: dict[str, str]
