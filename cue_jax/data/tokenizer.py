"""Texts to token ids, held end to end."""

import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from etils import epath

from cue_jax.data.columns import Texts
from cue_jax.data.tokenizer_files import SEGMENTS, TokenizerFiles, read_tokenizer
from cue_jax.errors import InputError, cause_of, require
from cue_jax.models.checkpoint import Checkpoint

_CHUNK = 2048
# Far more than a usual token needs; the rest of a huge text is not worth tokenising.
_CHARACTERS_A_TOKEN = 40
# Typed, these are text, so that a row cannot pass for two or for padding.
_STRUCTURAL = ("cls_token", "sep_token", "pad_token", "mask_token")
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass(frozen=True)
class Tokenized:
    """A sequence for each example, or for each of its choices. Sequence i is `bounds[i]:bounds[i + 1]`."""

    ids: np.ndarray
    segments: np.ndarray
    typed: np.ndarray
    bounds: np.ndarray
    # One for each example.
    truncated: np.ndarray

    def __len__(self) -> int:
        return len(self.truncated)

    @property
    def choices(self) -> int:
        return (len(self.bounds) - 1) // len(self)

    @property
    def lengths(self) -> np.ndarray:
        """Shape (examples, choices)."""
        return np.diff(self.bounds).reshape(len(self), -1)

    def renumbered(self, used: np.ndarray) -> "Tokenized":
        """With each id replaced by its index in the sorted array `used`."""
        return dataclasses.replace(self, ids=np.searchsorted(used, self.ids).astype(np.int32))


class TokenSpan(NamedTuple):
    example: int
    # Which of the example's texts, or −1 for a token that was added.
    field: int
    start: int
    end: int
    known: bool


class Tokenizer:
    def __init__(self, saved: TokenizerFiles, max_length: int) -> None:
        settings, definition = saved.settings, json.loads(saved.definition)
        self.max_length, self._keeps_end = max_length, settings["truncation_side"] == "left"
        self._saved = saved._replace(settings=settings | {"model_max_length": max_length})
        self.has_segments = SEGMENTS in settings["model_input_names"]
        structural = {settings.get(role) for role in _STRUCTURAL} | set(_strings(definition["post_processor"]))
        own = [token for token in definition["added_tokens"] if token["special"] and token["content"] not in structural]
        own = [] if settings["split_special_tokens"] else own
        for token in own:
            token["special"] = False
        hidden = _hide_pieces(definition, structural)
        # Whether transformers has no setting that reads typed special tokens as they are read here.
        self.splits_differently = hidden or any(token["content"] != settings.get("unk_token") for token in own)
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self._backend.no_padding()
        self._backend.enable_truncation(max_length, direction=settings["truncation_side"])
        self._backend.encode_special_tokens = True

    @classmethod
    def load(cls, checkpoint: Checkpoint, max_length: int | None = None) -> "Tokenizer":
        """As in transformers, a `max_length` takes the place of the tokenizer's own."""
        architecture = checkpoint.architecture
        try:
            saved = read_tokenizer(checkpoint)
            wanted = max_length or saved.settings["model_max_length"] or architecture.max_length
            tokenizer = cls(saved, int(min(wanted, architecture.max_length)))
        except InputError:
            raise
        except Exception as error:  # `tokenizers` raises plain Exception.
            raise InputError(f"{checkpoint.name}: its tokenizer cannot be read: {cause_of(error)}.") from error
        require(
            tokenizer._backend.get_vocab_size() <= architecture.vocabulary,
            f"{checkpoint.name}: its tokenizer has {tokenizer._backend.get_vocab_size():,} tokens, "
            f"but its model only {architecture.vocabulary:,}.",
        )
        return tokenizer

    def save(self, folder: epath.Path) -> None:
        self._saved.save(folder)

    def standalone(self) -> str:
        """A `tokenizer.json` that cuts and pads by itself. The file cannot hold `encode_special_tokens`."""
        backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
        backend.enable_padding(pad_id=0, pad_token=backend.id_to_token(0))
        return backend.to_str()

    def __call__(self, examples: Sequence[Texts]) -> Tokenized:
        parts = [self._arrays(examples[start : start + _CHUNK]) for start in range(0, len(examples), _CHUNK)]
        ids, segments, typed, lengths, truncated = map(np.concatenate, zip(*parts, strict=True))
        return Tokenized(ids, segments, typed, np.concatenate([[0], np.cumsum(lengths)]), truncated)

    def spans(self, examples: Sequence[Texts]) -> Iterator[TokenSpan]:
        """Where each token came from, in order."""
        choices, sequences = max(len(examples[0]) - 1, 1), _sequences(examples)
        shortened = [tuple(map(self._shortened, texts)) for texts in sequences]
        unknown = self._backend.token_to_id(self._saved.settings.get("unk_token", ""))
        for number, encoding in enumerate(self._backend.encode_batch(_inputs(shortened))):
            example, choice = divmod(number, choices)
            sides = zip(sequences[number], shortened[number], strict=True)
            shifts = [self._keeps_end * (len(whole) - len(kept)) for whole, kept in sides]
            for token, side, (start, end) in zip(encoding.ids, encoding.sequence_ids, encoding.offsets, strict=True):
                field, shift = (-1, 0) if side is None else (side * (1 + choice), shifts[side])
                yield TokenSpan(example, field, start + shift, end + shift, token != unknown)

    def _shortened(self, text: str) -> str:
        """A part of the text that holds every token that can be kept."""
        size = self.max_length * _CHARACTERS_A_TOKEN
        while size < len(text):
            part = text[-size:] if self._keeps_end else text[:size]
            # A run of spaces, or one endless word, can hold hardly any.
            if len(self._backend.encode(part, add_special_tokens=False).overflowing) > 1:
                return part
            size *= 2
        return text

    def _arrays(self, examples: Sequence[Texts]) -> tuple[np.ndarray, ...]:
        shortened = [tuple(map(self._shortened, texts)) for texts in _sequences(examples)]
        encodings = self._backend.encode_batch_fast(_inputs(shortened))

        def joined(field: str, dtype: type) -> np.ndarray:
            return np.fromiter(itertools.chain.from_iterable(getattr(each, field) for each in encodings), dtype)

        return (
            joined("ids", np.int32),
            joined("type_ids", np.int8) * np.int8(self.has_segments),
            ~joined("special_tokens_mask", bool),
            np.array([len(each) for each in encodings]),
            np.any(np.reshape([bool(each.overflowing) for each in encodings], (len(examples), -1)), -1),
        )


def _hide_pieces(definition: dict[str, Any], tokens: Collection[str | None]) -> bool:
    """A Unigram vocabulary lists the special tokens among its pieces, and would find them in a text.

    They get a name with a space, which no piece can match.
    """
    if definition["model"].get("type") != "Unigram":
        return False
    special = {token["content"] for token in definition["added_tokens"] if token["content"] in tokens}
    for piece in definition["model"]["vocab"]:
        piece[0] = f"{piece[0]} " if piece[0] in special else piece[0]
    for token in definition["added_tokens"]:
        token["content"] += " " * (token["content"] in special)
    return True


def backend_inputs(examples: Sequence[Texts]) -> list[str | Texts]:
    """As `tokenizers` takes them."""
    return _inputs(_sequences(examples))


def _sequences(examples: Sequence[Texts]) -> list[Texts]:
    """A text or a pair for each example, or for each of its choices."""
    sequences: list[Texts] = []
    for texts in examples:
        first, *others = (_HALF_A_CHARACTER.sub("\ufffd", text) for text in texts)
        sequences += [(first, other) for other in others] if others else [(first,)]
    return sequences


def _inputs(sequences: Sequence[Texts]) -> list[str | Texts]:
    return [texts[0] if len(texts) == 1 else texts for texts in sequences]


def _strings(value: object) -> Iterator[str]:
    """Of a post-processor, these include the tokens that frame a text, which the settings may not name."""
    if isinstance(value, str):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(part)
