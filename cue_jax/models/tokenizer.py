"""The tokenizer: its two files, and the token ids that it gives for texts.

transformers rebuilds most tokenizers from their class and settings, so `tokenizer.json` alone does not tell what one
does. It is therefore asked once, and its answer is saved under the generic class, which every version takes as it
stands. Files in that form are read without it, which saves the seconds that importing it takes.
"""

import contextlib
import dataclasses
import itertools
import json
import pathlib
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import tokenizers
from etils import epath
from pydantic import Field

from cue_jax import files
from cue_jax.errors import InputError, cause_of, require
from cue_jax.models import prompts
from cue_jax.models.architecture import STOCK_TOKENIZER
from cue_jax.models.inputs import Texts
from cue_jax.models.loading import sentence_transformers
from cue_jax.models.loading.checkpoint import Checkpoint, use_logits
from cue_jax.records import Json, Schema, read_json

DEFINITION = "tokenizer.json"
SETTINGS = "tokenizer_config.json"
SEGMENTS = "token_type_ids"

_GENERIC_CLASS = "PreTrainedTokenizerFast"
_VOCABULARIES = (DEFINITION, "vocab.txt", "vocab.json", "spiece.model", "spm.model", "sentencepiece.bpe.model")
_OLDER_FILES = ("special_tokens_map.json", "added_tokens.json")
# Every file that a tokenizer may be read from.
FILES = (*_VOCABULARIES, "merges.txt", SETTINGS, *_OLDER_FILES)

_ROLES = ("cls_token", "sep_token", "pad_token", "mask_token", "unk_token", "bos_token", "eos_token")
# Where a text spells out one of these tokens it stays text, so that a row cannot pass for two or for padding.
_STRUCTURAL_ROLES = ("cls_token", "sep_token", "pad_token", "mask_token")

_EXAMPLES_A_CHUNK = 2048
# Far more than a usual token needs; the rest of a huge text is not worth tokenising.
_CHARACTERS_A_TOKEN = 40
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Settings(Schema):
    model_max_length: float | None = Field(None, ge=3, allow_inf_nan=True)
    truncation_side: Literal["left", "right"] = "right"
    model_input_names: list[str] = Field(default_factory=list)
    split_special_tokens: bool = False
    tokenizer_class: str | None = None


class TokenizerFiles(NamedTuple):
    """The text of `tokenizer.json`, and the content of `tokenizer_config.json`."""

    definition: str
    settings: Json

    def with_settings(self, changes: Mapping[str, object]) -> "TokenizerFiles":
        return self._replace(settings={**self.settings, **changes})

    def save(self, folder: epath.Path) -> None:
        files.write_text(folder / DEFINITION, self.definition)
        files.write_json(folder / SETTINGS, self.settings)


@dataclasses.dataclass(frozen=True)
class Tokenized:
    """Token sequences, end to end: one for each example, or for each of its choices."""

    ids: np.ndarray
    segments: np.ndarray
    # False for the tokens that the tokenizer added.
    typed: np.ndarray
    # Sequence i is `bounds[i]:bounds[i + 1]`.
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
        """The number of tokens in each sequence, of shape (examples, choices)."""
        return np.diff(self.bounds).reshape(len(self), -1)

    def renumbered(self, used: np.ndarray) -> "Tokenized":
        """The same sequences, with each id replaced by its index in the sorted array `used`."""
        return dataclasses.replace(self, ids=np.searchsorted(used, self.ids).astype(np.int32))


class TokenSpan(NamedTuple):
    """The characters that a token came from."""

    example: int
    # Which of the example's texts, or −1 for a token that was added.
    field: int
    start: int
    end: int
    # False for the unknown token.
    known: bool


class Tokenizer:
    """Turns texts into token ids, and cuts them at `max_length` tokens."""

    def __init__(self, saved: TokenizerFiles, max_length: int) -> None:
        settings = saved.settings
        self.max_length = max_length
        self.has_segments = SEGMENTS in settings["model_input_names"]
        self._keeps_end = settings["truncation_side"] == "left"
        self._saved = saved.with_settings({"model_max_length": max_length})

        definition = json.loads(saved.definition)
        structural = {settings.get(role) for role in _STRUCTURAL_ROLES}
        # The tokens that frame a text are in the post-processor, and the settings may not name them.
        structural.update(_strings_in(definition["post_processor"]))
        kept_whole = [] if settings["split_special_tokens"] else _keep_whole(definition, structural)
        is_unigram = definition["model"].get("type") == "Unigram"
        if is_unigram:
            _hide_pieces(definition, structural)
        # Whether transformers has no setting that reads typed special tokens as they are read here.
        self.splits_differently = is_unigram or any(token != settings.get("unk_token") for token in kept_whole)

        self._backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self._backend.no_padding()
        self._backend.enable_truncation(max_length, direction=settings["truncation_side"])
        self._backend.encode_special_tokens = True

    @classmethod
    def load(cls, checkpoint: Checkpoint, max_length: int | None = None) -> "Tokenizer":
        """Read the checkpoint's tokenizer. As in transformers, a `max_length` takes the place of the saved one."""
        architecture = checkpoint.architecture
        try:
            saved = _read_files(checkpoint)
            wanted = max_length or saved.settings["model_max_length"] or architecture.max_length
            tokenizer = cls(saved, int(min(wanted, architecture.max_length)))
        except InputError:
            raise
        except Exception as error:  # `tokenizers` raises plain Exception.
            raise InputError(f"{checkpoint.name}: its tokenizer cannot be read: {cause_of(error)}.") from error
        size = tokenizer._backend.get_vocab_size()
        require(
            size <= architecture.vocabulary,
            f"{checkpoint.name}: its tokenizer has {size:,} tokens, but its model only {architecture.vocabulary:,}.",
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
        starts = range(0, len(examples), _EXAMPLES_A_CHUNK)
        chunks = [self._encode(examples[start : start + _EXAMPLES_A_CHUNK]) for start in starts]
        ids, segments, typed, lengths, truncated = map(np.concatenate, zip(*chunks, strict=True))
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        return Tokenized(ids, segments, typed, bounds, truncated)

    def spans(self, examples: Sequence[Texts]) -> Iterator[TokenSpan]:
        """Where each token came from, in order."""
        choices = max(len(examples[0]) - 1, 1)
        unknown_id = self._backend.token_to_id(self._saved.settings.get("unk_token", ""))
        sequences = _sequences(examples)
        shortened = [tuple(map(self._shortened, texts)) for texts in sequences]
        for number, encoding in enumerate(self._backend.encode_batch(_unwrapped(shortened))):
            example, choice = divmod(number, choices)
            for token, side, (start, end) in zip(encoding.ids, encoding.sequence_ids, encoding.offsets, strict=True):
                field = -1 if side is None else side * (1 + choice)
                skipped = 0
                if side is not None and self._keeps_end:
                    skipped = len(sequences[number][side]) - len(shortened[number][side])
                yield TokenSpan(example, field, start + skipped, end + skipped, token != unknown_id)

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

    def _encode(self, examples: Sequence[Texts]) -> tuple[np.ndarray, ...]:
        """The fields of `Tokenized`, with the sequences' lengths in the place of their bounds."""
        shortened = [tuple(map(self._shortened, texts)) for texts in _sequences(examples)]
        encodings = self._backend.encode_batch_fast(_unwrapped(shortened))

        def joined(field: str, dtype: type) -> np.ndarray:
            by_sequence = (getattr(encoding, field) for encoding in encodings)
            return np.fromiter(itertools.chain.from_iterable(by_sequence), dtype)

        ids = joined("ids", np.int32)
        segments = joined("type_ids", np.int8) if self.has_segments else np.zeros(len(ids), np.int8)
        typed = ~joined("special_tokens_mask", bool)
        lengths = np.array([len(encoding) for encoding in encodings])
        overflows = np.reshape([bool(encoding.overflowing) for encoding in encodings], (len(examples), -1))
        truncated = np.any(overflows, axis=-1)
        return ids, segments, typed, lengths, truncated


def backend_inputs(examples: Sequence[Texts]) -> list[str | Texts]:
    """The examples in the form that the `tokenizers` library takes."""
    return _unwrapped(_sequences(examples))


def _sequences(examples: Sequence[Texts]) -> list[Texts]:
    """A text or a pair for each example, or for each of its choices."""
    sequences: list[Texts] = []
    for texts in examples:
        first, *others = (_SURROGATE.sub("\ufffd", text) for text in texts)
        sequences += [(first, other) for other in others] if others else [(first,)]
    return sequences


def _unwrapped(sequences: Sequence[Texts]) -> list[str | Texts]:
    return [texts[0] if len(texts) == 1 else texts for texts in sequences]


def _strings_in(value: object) -> Iterator[str]:
    """Every string in a JSON value, other than the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings_in(list(value.values()))
    elif isinstance(value, list):
        for part in value:
            yield from _strings_in(part)


def _keep_whole(definition: Json, structural: Collection[str | None]) -> list[str]:
    """Mark the special tokens other than the structural ones as ordinary, so that none is split. Return them."""
    kept = []
    for token in definition["added_tokens"]:
        if token["special"] and token["content"] not in structural:
            token["special"] = False
            kept.append(token["content"])
    return kept


def _hide_pieces(definition: Json, structural: Collection[str | None]) -> None:
    """Add a space to the structural tokens' names, so that no text matches them.

    A Unigram vocabulary lists the special tokens among its pieces, and would otherwise find them in a text.
    """
    hidden = set()
    for token in definition["added_tokens"]:
        if token["content"] in structural:
            hidden.add(token["content"])
            token["content"] += " "
    for piece in definition["model"]["vocab"]:
        if piece[0] in hidden:
            piece[0] += " "


def _read_files(checkpoint: Checkpoint) -> TokenizerFiles:
    """The checkpoint's tokenizer, under the generic class."""
    folder = _tokenizer_folder(checkpoint)
    settings = read_json(folder / SETTINGS, _Settings) if (folder / SETTINGS).exists() else {}
    require(
        not _names_custom_code(settings) or checkpoint.config.get(STOCK_TOKENIZER),
        f"{checkpoint.name}: its tokenizer has code of its own (auto_map in {SETTINGS}), which is never run here. "
        f"{use_logits()} If that code adds nothing to the tokenizer's files, remove auto_map.",
    )
    if not checkpoint.rebuilds_tokenizer and settings.get("backend") == "tokenizers":
        saved = TokenizerFiles((folder / DEFINITION).read_text(), _generic_settings(settings))
    elif _is_generic(folder, settings):
        saved = TokenizerFiles((folder / DEFINITION).read_text(), settings)
    else:
        saved = _rebuilt_by_transformers(folder, checkpoint.name, settings.get("tokenizer_class"))
    if length := sentence_transformers.max_length(checkpoint.named_folder):
        saved = saved.with_settings({"model_max_length": length})
    if checkpoint.lowercases:
        saved = saved._replace(definition=prompts.lowercasing(saved.definition))
    if checkpoint.prompt:
        saved = saved._replace(definition=prompts.prompted(saved.definition, checkpoint.prompt))
    return saved.with_settings(checkpoint.tokenizer_overrides)


def _tokenizer_folder(checkpoint: Checkpoint) -> epath.Path:
    # An adapter's tokenizer comes first, as it may have tokens that its base's lacks.
    for folder in (checkpoint.named_folder, checkpoint.folder):
        if any((folder / name).exists() for name in _VOCABULARIES):
            return folder
    raise InputError(f"{checkpoint.name} has no tokenizer. Save it there with `tokenizer.save_pretrained`.")


def _names_custom_code(settings: Json) -> bool:
    # Older files list the tokenizer's classes directly, and newer ones by their auto class.
    classes = settings.get("auto_map")
    return bool(classes.get("AutoTokenizer") if isinstance(classes, dict) else classes)


def _generic_settings(settings: Json) -> Json:
    """The settings that transformers 4 and 5 read alike. `tokenizer.json` itself lists any further special tokens."""
    options = {name: settings.get(name) for name in _Settings.model_fields}
    roles = {role: str(settings[role]) for role in _ROLES if settings.get(role) is not None}
    return options | roles | {"tokenizer_class": _GENERIC_CLASS}


def _is_generic(folder: epath.Path, settings: Json) -> bool:
    """Whether transformers would take the folder's `tokenizer.json` as it stands."""
    if settings != _generic_settings(settings) or not (folder / DEFINITION).exists():
        return False
    definition = json.loads((folder / DEFINITION).read_bytes())
    added_tokens = {token["content"] for token in definition["added_tokens"]}
    named_tokens = {settings[role] for role in _ROLES if role in settings}
    has_older_files = any((folder / name).exists() for name in _OLDER_FILES)
    return named_tokens <= added_tokens and not has_older_files


def _rebuilt_by_transformers(folder: epath.Path, name: str, class_name: str | None) -> TokenizerFiles:
    import transformers

    # A class with no fast form often fails to load for want of a file or a package, which would not help.
    tokenizer_class = getattr(transformers, class_name or "", None)
    if isinstance(tokenizer_class, type) and tokenizer_class is not transformers.PythonBackend:
        require(
            not issubclass(tokenizer_class, transformers.PythonBackend),
            f"{name}: its tokenizer, {class_name}, has no fast form (tokenizer.json). {use_logits()}",
        )
    with _local_copy(folder) as local:
        loaded = transformers.AutoTokenizer.from_pretrained(local, trust_remote_code=False)
    if not getattr(loaded, "is_fast", False):
        raise InputError(f"{name}: its tokenizer, {type(loaded).__name__}, has no fast form. {use_logits()}")
    # Without its vocabulary file, transformers gives a tokenizer that knows only the special tokens.
    require(
        set(loaded.get_vocab()) - set(loaded.get_added_vocab()),
        f"{name}: the vocabulary of its {type(loaded).__name__} is missing. Save it with `tokenizer.save_pretrained`.",
    )
    backend = loaded.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    settings = {key: getattr(loaded, key, None) for key in (*_Settings.model_fields, *_ROLES)}
    return TokenizerFiles(backend.to_str(), _generic_settings(settings))


@contextlib.contextmanager
def _local_copy(folder: epath.Path) -> Iterator[str]:
    """The folder itself or, if it is remote, a temporary one with the files that a tokenizer may need."""
    if not files.is_remote(folder):
        yield str(folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        for path in folder.iterdir():
            if path.suffix in (".json", ".txt", ".model"):
                pathlib.Path(scratch, path.name).write_bytes(path.read_bytes())
        yield scratch
