"""The names that columns usually have."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from cue_jax.data.read_options import ReadOptions
from cue_jax.data.table import as_text, simplified

# A name in an earlier group wins over one in a later group.
TEXTS = (
    ("text", "sentence", "texts", "sentences"),
    ("review", "comment", "content", "document", "message", "tweet", "utterance", "body", "input", "feedback"),
    ("review_text", "review_body", "comment_text", "tweet_text", "question", "query", "description"),
)
LABELS = (
    ("label", "gold_label", "labels", "true_label"),
    ("class", "target", "sentiment", "is_duplicate", "emotion", "intent", "gold", "true", "y"),
    ("category", "label_text", "label_name", "answer"),
)
# With --multi-label, these come after the first group above.
LABEL_LISTS = (("intents", "tags", "categories", "emotions", "topics", "classes", "targets"),)
PAIRS = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text", "textpair"),
    ("text", "pair"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("sentencea", "sentenceb"),
    ("question", "sentence"),
)
# A question's context and, in SWAG and HellaSwag, the words that start every choice.
CONTEXTS = (("sent1", "sent2"), ("ctxa", "ctxb"), ("startphrase",), ("ctx",), ("context",), ("question",), ("text",))
# Starts the title of every column that we add to a file.
OWN_PREFIX = "cue_"
# Added to the files that go to a person for labels and come back as input. Only a review has a note.
ROW_COLUMN = "cue_row"
LAYOUT_COLUMN = "cue_layout"
NOTE_COLUMN = "cue_note"
LOGITS_COLUMN = "cue_logits"
# A review's first score, and the group of a row that a run saved.
PROBABILITY_COLUMN = "cue_label_probability"
GROUP_COLUMN = "cue_group"

_USUAL = tuple(itertools.chain(*TEXTS, *LABELS, *LABEL_LISTS, *PAIRS, *CONTEXTS, (ROW_COLUMN, LAYOUT_COLUMN)))
# How pandas, R and Polars tell apart the columns that share a name.
_REPEAT = re.compile(r"(?<=\D)(\.+|_duplicated_)\d+$")


def key_of(name: str) -> str:
    """What the spellings of one title, such as `Text Pair` and `text_pair`, have in common."""
    return simplified(name).replace("_", "")


def repeated_key(name: str) -> str:
    """The key that `Labels` shares with its repeats, such as `Labels.1`."""
    return key_of(_REPEAT.sub("", name.strip()))


def count_known_names(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many of the cells are names of columns that a table could be read by."""
    given = [name for name in options.columns if name and not name.isdigit()]
    known = _usual_keys() | {key_of(name) for name in given}
    return len(known & {key_of(as_text(cell)) for cell in cells})


@functools.cache
def _usual_keys() -> frozenset[str]:
    return frozenset(map(key_of, _USUAL))
