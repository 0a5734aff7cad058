"""What sentence-transformers and SetFit keep beside a transformers checkpoint, where that changes its scores.

A cosine head follows an embedder's pooling and prompt. A classifier is saved without these files.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from etils import epath
from pydantic import Field

from cue_jax.errors import listing, require
from cue_jax.models.architecture import Pooling
from cue_jax.models.families import SENTENCE_ENCODER_FILE
from cue_jax.models.links import SIGMOID, Link
from cue_jax.notices import warn
from cue_jax.records import Json, Schema, check, read_json, read_value
from cue_jax.spelling import command

_MODULES_FILE = "modules.json"
_MODEL_FILE = "config_sentence_transformers.json"
# Only their presence counts. The pickle is never opened.
_SETFIT_FILES = ("config_setfit.json", "model_head.pkl")
FILES = (_MODULES_FILE, _MODEL_FILE, SENTENCE_ENCODER_FILE, *_SETFIT_FILES)
POOLING_FILES = "*Pooling/config.json"

# These make a sentence's vector. A classifier that was saved over such a model leaves them behind, unused.
_EMBEDDING_MODULES = ("Pooling", "Normalize")
# Keys of `SENTENCE_ENCODER_FILE` that change a text, or override the tokenizer's or the model's settings.
_OVERRIDES = (
    "do_lower_case",
    "processing_kwargs",
    "processor_kwargs",
    "tokenizer_args",
    "config_kwargs",
    "config_args",
    "model_kwargs",
    "model_args",
)


# By the name of a pooling mode. In older files, each mode has a flag that starts with "pooling_mode_".
_POOLINGS: Mapping[str, Pooling] = {
    **dict.fromkeys(("cls", "cls_token"), "first"),
    # These differ only in a vector's length, which a cosine ignores.
    **dict.fromkeys(("mean", "mean_tokens", "mean_sqrt_len_tokens"), "mean"),
}


class Embedder(NamedTuple):
    """How a sentence encoder turns a text into one vector. The defaults are for an encoder that does not say."""

    pooling: Pooling = "mean"
    prompt: str = ""
    lowercases: bool = False
    max_length: int | None = None


class _Module(Schema):
    type: str
    path: str = ""


class _Pooling(Schema):
    pooling_mode: str | list[str] | None = None
    include_prompt: bool = True


class _Model(Schema):
    model_type: str | None = None
    activation_fn: str | None = None
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None


class _Encoder(Schema):
    max_seq_length: int | None = Field(None, ge=3)
    do_lower_case: bool = False


def read_embedder(folder: epath.Path, name: str) -> Embedder:
    """The embedder's settings. Any module after the pooling is left out, as the head is fitted in its place."""
    paths = [module.path for module in _modules(folder) if module.type.endswith(".Pooling")]
    if not paths:
        return Embedder()
    pooling = read_json(folder / paths[0] / "config.json", _Pooling)
    prompt = _default_prompt(folder)
    require(
        not prompt or pooling.get("include_prompt", True),
        f"{name} leaves its prompt out of the pooling (include_prompt), which is not supported. Use another encoder.",
    )
    encoder = _read(folder / SENTENCE_ENCODER_FILE, _Encoder)
    return Embedder(
        pooling=_pooling_in(pooling, name),
        prompt=prompt,
        lowercases=bool(encoder.get("do_lower_case")),
        max_length=encoder.get("max_seq_length"),
    )


def config_entries(folder: epath.Path) -> dict[str, dict[str, str]]:
    """A cross-encoder's activation, under the key of `config.json` that held it in earlier versions."""
    name = _read(folder / _MODEL_FILE, _Model).get("activation_fn")
    return {"sentence_transformers": {"activation_fn": name}} if name else {}


def activation(config: Mapping[str, Any]) -> str | None:
    """The name of the class that a cross-encoder applies to its logits, such as "Sigmoid"."""
    settings = config.get("sentence_transformers")
    name = settings.get("activation_fn") if isinstance(settings, Mapping) else None
    name = name or config.get("sbert_ce_default_activation_function")
    return str(name).rpartition(".")[2] if name else None


def max_length(folder: epath.Path) -> int | None:
    """Where a cross-encoder cuts its texts, if not where its tokenizer does."""
    return _cross_encoder_settings(folder).get("max_seq_length")


def other_head(folder: epath.Path) -> str | None:
    """What the folder is, if its head lies outside the checkpoint."""
    for name in _SETFIT_FILES:
        if (folder / name).exists():
            return f"is a SetFit model ({name}), whose head is not run here"
    modules = _later_modules(folder)
    if modules and _is_cross_encoder(folder):
        return f"is a cross-encoder whose modules ({listing(modules)}, in {_MODULES_FILE}) are not run here"
    if set(modules) - set(_EMBEDDING_MODULES):
        return (
            f"is a sentence-transformers model whose modules ({listing(modules)}, in {_MODULES_FILE}) are not run "
            f"here. If it only embeds texts, {command('fit')} makes a classifier of its encoder"
        )
    return None


def unsupported(folder: epath.Path, config: Mapping[str, Any], link: Link) -> str | None:
    """Why the checkpoint alone would not give the scores that its own library does."""
    if head := other_head(folder):
        return head
    # With later modules, the prompt is an embedder's.
    if _default_prompt(folder) and not _later_modules(folder):
        return f"puts a default prompt before each text (default_prompt_name in {_MODEL_FILE}), which is not supported"
    settings = _cross_encoder_settings(folder)
    if overrides := [key for key in _OVERRIDES if settings.get(key)]:
        return f"sets {listing(overrides)} in {SENTENCE_ENCODER_FILE}, which is not supported"
    return _unsupported_activation(config, link)


def _unsupported_activation(config: Mapping[str, Any], link: Link) -> str | None:
    name = activation(config)
    outputs = len(config["id2label"]) if config.get("id2label") else config.get("num_labels")
    expected = ("Sigmoid",) if link == SIGMOID or outputs == 1 else ("Softmax", "LogSoftmax")
    if name in (None, "Identity", *expected):
        return None
    return (
        f"applies {name} to its logits (sentence-transformers' activation_fn), but its labels and problem_type call "
        f"for {expected[0]}. Correct the setting that is wrong, if one is"
    )


def _default_prompt(folder: epath.Path) -> str:
    model = _read(folder / _MODEL_FILE, _Model)
    return (model.get("prompts") or {}).get(model.get("default_prompt_name")) or ""


def _pooling_in(settings: Json, name: str) -> Pooling:
    flagged = [key.removeprefix("pooling_mode_") for key in settings if "_mode_" in key and settings[key]]
    named = settings.get("pooling_mode") or flagged or "mean"
    modes = [named] if isinstance(named, str) else named
    if len(modes) == 1 and modes[0] in _POOLINGS:
        return _POOLINGS[modes[0]]
    warn(
        f"{name} pools its tokens by {listing(modes)}, which is not supported. The head is fitted on their mean.",
        kind="other_pooling",
        modes=modes,
    )
    return "mean"


def _is_cross_encoder(folder: epath.Path) -> bool:
    return _read(folder / _MODEL_FILE, _Model).get("model_type") == "CrossEncoder"


def _cross_encoder_settings(folder: epath.Path) -> Json:
    return _read(folder / SENTENCE_ENCODER_FILE, _Encoder) if _is_cross_encoder(folder) else {}


def _later_modules(folder: epath.Path) -> list[str]:
    """The classes of the modules that follow the checkpoint."""
    names = [module.type.rpartition(".")[2] for module in _modules(folder)]
    return [name for name in names if name != "Transformer"]


def _modules(folder: epath.Path) -> list[_Module]:
    path = folder / _MODULES_FILE
    return check(read_value(path), list[_Module], path) if path.exists() else []


def _read(path: epath.Path, schema: type[Schema]) -> Json:
    return read_json(path, schema) if path.exists() else {}
