"""Trains only the word embeddings that the data uses.

The table is half of a small model, and most of its rows never get a gradient. Adam leaves such
rows as they are and weight decay shrinks them all by one factor, so they need not be in the step.
"""

import jax
import numpy as np

from cue_jax.models.classifier import Classifier


def narrow(classifier: Classifier, used: np.ndarray) -> Classifier:
    """The classifier with the embeddings of `used` only, then a row of ones that records the decay."""
    table = _table(classifier)
    narrow_ids = {token: index for index, token in enumerate(used.tolist())}
    narrow_table = np.concatenate([table[used], np.ones_like(table[:1])])
    return _with_table(classifier, narrow_table, narrow_ids.get(classifier.encoder.uncounted_id))


def widen(trained: Classifier, original: Classifier, used: np.ndarray) -> Classifier:
    """The classifier that training the whole table would have given. It undoes `narrow`."""
    narrow_table = _table(trained)
    decay = narrow_table[-1:]
    table = _table(original) * decay
    table[used] = narrow_table[:-1]
    return _with_table(trained, table, original.encoder.uncounted_id)


def word_mask(classifier: Classifier) -> Classifier:
    """A tree of the classifier's shape that is true for the word embeddings alone."""
    mask = jax.tree.map(lambda _: False, classifier)
    mask.encoder.words.embedding.set_value(True)
    return mask


def _table(classifier: Classifier) -> np.ndarray:
    return np.asarray(classifier.encoder.words.embedding.get_value())


def _with_table(classifier: Classifier, table: np.ndarray, uncounted_id: int | None) -> Classifier:
    copy = jax.tree.map(lambda weight: weight, classifier)
    copy.encoder.words.embedding.set_value(table)
    copy.encoder.uncounted_id = uncounted_id
    return copy
