"""Texts to token ids, held end to end."""

import dataclasses
import itertools
import pathlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tokenizers
from etils import epath

from cue_jax import files
from cue_jax.data.columns import Texts
from cue_jax.errors import InputError, require
from cue_jax.models.checkpoint import Checkpoint

_FILES = ("tokenizer.json", "tokenizer_config.json")
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model")
_CHUNK = 2048
# Far more than any token needs; the rest of a huge text is not worth tokenising.
_CHARACTERS_A_TOKEN = 40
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


class Tokenizer:
    def __init__(self, saved: Mapping[str, bytes], max_length: int) -> None:
        self.saved, self.max_length = saved, max_length
        self._backend = tokenizers.Tokenizer.from_buffer(saved["tokenizer.json"])
        self._backend.no_padding()
        self._backend.enable_truncation(max_length)
        # A typed "[SEP]" is text.
        self._backend.encode_special_tokens = True

    @classmethod
    def load(cls, checkpoint: Checkpoint, max_length: int | None = None) -> "Tokenizer":
        folder, architecture = checkpoint.folder, checkpoint.architecture
        require(
            any((folder / name).exists() for name in _VOCABULARIES),
            f"{checkpoint.name} has no tokenizer. Save it there with `tokenizer.save_pretrained`.",
        )
        try:
            saved = (
                {name: (folder / name).read_bytes() for name in _FILES} if _is_current(folder) else _converted(folder)
            )
            tokenizer = cls(saved, min(max_length or architecture.max_length, architecture.max_length))
        except Exception as error:  # `tokenizers` raises plain Exception.
            raise InputError(f"{checkpoint.name}: its tokenizer cannot be read: {error}") from error
        require(
            tokenizer._backend.get_vocab_size() <= architecture.vocabulary,
            f"{checkpoint.name}: its tokenizer has {tokenizer._backend.get_vocab_size():,} tokens, "
            f"but its model only {architecture.vocabulary:,}.",
        )
        return tokenizer

    def save(self, folder: epath.Path) -> None:
        for name, content in self.saved.items():
            files.write_bytes(folder / name, content)

    def __call__(self, examples: Sequence[Texts]) -> Tokenized:
        parts = [self._arrays(examples[start : start + _CHUNK]) for start in range(0, len(examples), _CHUNK)]
        ids, segments, typed, lengths, truncated = map(np.concatenate, zip(*parts, strict=True))
        return Tokenized(ids, segments, typed, np.concatenate([[0], np.cumsum(lengths)]), truncated)

    def spans(self, examples: Sequence[Texts]) -> Iterator[tuple[int, int, int, int]]:
        """For each token in order: its example, its field (−1 if it was added), and its start and end there."""
        choices = max(len(examples[0]) - 1, 1)
        for sequence, encoding in enumerate(self._backend.encode_batch(self._inputs(examples))):
            example, choice = divmod(sequence, choices)
            for side, (start, end) in zip(encoding.sequence_ids, encoding.offsets, strict=True):
                yield example, -1 if side is None else side * (1 + choice), start, end

    def _inputs(self, examples: Sequence[Texts]) -> list[str | tuple[str, str]]:
        limit = self.max_length * _CHARACTERS_A_TOKEN
        inputs: list[str | tuple[str, str]] = []
        for texts in examples:
            first, *others = (_HALF_A_CHARACTER.sub("\ufffd", text[:limit]) for text in texts)
            inputs += [(first, other) for other in others] if others else [first]
        return inputs

    def _arrays(self, examples: Sequence[Texts]) -> tuple[np.ndarray, ...]:
        encodings = self._backend.encode_batch_fast(self._inputs(examples))

        def joined(field: str, dtype: type) -> np.ndarray:
            return np.fromiter(itertools.chain.from_iterable(getattr(each, field) for each in encodings), dtype)

        cut = np.array([bool(each.overflowing) for each in encodings]).reshape(len(examples), -1).any(-1)
        cut |= np.array([max(map(len, texts)) > self.max_length * _CHARACTERS_A_TOKEN for texts in examples])
        lengths = np.array([len(each) for each in encodings])
        return (
            joined("ids", np.int32),
            joined("type_ids", np.int8),
            ~joined("special_tokens_mask", bool),
            lengths,
            cut,
        )


def _is_current(folder: epath.Path) -> bool:
    """Whether transformers 5 wrote these files, so that importing it, which takes seconds, would change nothing."""
    return (
        all((folder / name).exists() for name in _FILES)
        and files.read_json(folder / _FILES[1]).get("backend") == "tokenizers"
    )


def _converted(folder: epath.Path) -> dict[str, bytes]:
    """Any of the ways to store a tokenizer, as the files that transformers writes today."""
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as scratch:
        original, converted = pathlib.Path(scratch, "original"), pathlib.Path(scratch, "converted")
        if files.is_remote(folder):
            original.mkdir()
            for path in folder.iterdir():
                if path.suffix in (".json", ".txt", ".model"):
                    (original / path.name).write_bytes(path.read_bytes())
        source = original if files.is_remote(folder) else folder
        AutoTokenizer.from_pretrained(str(source), trust_remote_code=False).save_pretrained(converted)
        return {name: (converted / name).read_bytes() for name in _FILES}
