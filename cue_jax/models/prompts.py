"""What a sentence encoder does to a text before it is tokenized, written into the text of a `tokenizer.json`.

A prompt becomes a part of the template, like the tokens that frame a text. So it travels with every saved or exported
tokenizer, is never cut off, and is no word to explain.
"""

import json

import tokenizers

from cue_jax.records import Json

_PROMPT = "<prompt>"


def lowercasing(definition: str) -> str:
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    steps = [tokenizers.normalizers.Lowercase()]
    if tokenizer.normalizer is not None:
        steps.append(tokenizer.normalizer)
    tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)
    return tokenizer.to_str()


def prompted(definition: str, prompt: str) -> str:
    """The tokenizer that puts the prompt before each text, or before the first of a pair."""
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    single, pair = tokenizer.encode("a"), tokenizer.encode("a", "a")
    of_prompt = tokenizer.encode(prompt.rstrip(), add_special_tokens=False)

    added = {_PROMPT: {"id": _PROMPT, "ids": of_prompt.ids, "tokens": of_prompt.tokens}}
    for token_id, token, side in zip(pair.ids, pair.tokens, pair.sequence_ids, strict=True):
        if side is None:
            added[token] = {"id": token, "ids": [token_id], "tokens": [token]}

    content = json.loads(definition)
    content["post_processor"] = {
        "type": "TemplateProcessing",
        "single": _template(single),
        "pair": _template(pair),
        "special_tokens": added,
    }
    # A byte-level vocabulary joins the prompt's last space to the text's first word.
    if prompt.endswith(" ") and isinstance(tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel):
        content["pre_tokenizer"]["add_prefix_space"] = True
    return json.dumps(content)


def _template(example: tokenizers.Encoding) -> list[Json]:
    """The template that framed this example, with the prompt before its first text."""
    pieces: list[Json] = []
    for token, side, segment in zip(example.tokens, example.sequence_ids, example.type_ids, strict=True):
        text = {"Sequence": {"id": "B" if side else "A", "type_id": segment}}
        if side is None:
            pieces.append({"SpecialToken": {"id": token, "type_id": segment}})
        elif text not in pieces:
            if side == 0:
                pieces.append({"SpecialToken": {"id": _PROMPT, "type_id": segment}})
            pieces.append(text)
    return pieces
