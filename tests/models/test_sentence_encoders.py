"""A bare encoder as a zero-shot classifier: its own pooling and prompt, and the starts of its head."""

import json
import shutil

import numpy as np
import pytest

import cue_jax
from cue_jax.models import cosine_head
from cue_jax.models.inference import head_logits
from cue_jax.models.links import SIGMOID, SOFTMAX
from cue_jax.models.network import Network
from cue_jax.models.tokenizer import Tokenizer
from tests.support import FAMILIES, FIXTURES, PAIRS, SINGLES, open_checkpoint, packed

CLASSES = ("bad_food", "goodRoom", "slow")


def embedder(folder, family="bert", *, pooling=None, prompt=None, **settings):
    shutil.copytree(FIXTURES / family, folder)
    modules = [{"type": "models.Transformer", "path": ""}, {"type": "models.Pooling", "path": "1_Pooling"}]
    (folder / "1_Pooling").mkdir()
    for name, content in {
        "modules.json": modules,
        "1_Pooling/config.json": pooling or {},
        "config_sentence_transformers.json": {"prompts": {"query": prompt}, "default_prompt_name": prompt and "query"},
        "sentence_bert_config.json": settings,
    }.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def zero_shot(folder, link=SOFTMAX):
    return cosine_head.at_class_names(Network(open_checkpoint(folder).as_zero_shot(CLASSES, link)))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("pooling", "reads_first"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, True),
        ({"pooling_mode": "cls"}, True),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, False),
        ({"pooling_mode": "max"}, False),
    ],
)
def test_logits_are_cosines_to_the_names_in_the_encoders_own_pooling(tmp_path, pooling, reads_first, warned):
    network = zero_shot(embedder(tmp_path / "encoder", pooling=pooling))

    def vector(text):
        batch = packed(network.tokenizer, [(text,)], [0], length=64)
        states = np.asarray(network.classifier.hidden_states(batch))[-1, 0]
        return unit(states[0] if reads_first else states.sum(0))

    expected = [20 * vector("It broke") @ vector(name) for name in ("bad food", "good Room", "slow")]
    np.testing.assert_allclose(network.encode([("It broke",)])[1].logits[0], expected, atol=1e-4)
    assert ("other_pooling" in warned) == ("max" in pooling.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prompt_gives_the_tokens_of_the_joined_text_and_is_saved(family, tmp_path):
    checkpoint = open_checkpoint(embedder(tmp_path / "encoder", family, prompt="the food: "))
    prompted = Tokenizer.load(checkpoint.as_zero_shot(CLASSES, SOFTMAX))
    plain = Tokenizer.load(checkpoint)
    expected = plain([("the food: It broke in a week",)])
    np.testing.assert_array_equal(prompted([("It broke in a week",)]).ids, expected.ids)
    assert prompted([("It broke in a week",)]).typed.sum() < expected.typed.sum()
    assert prompted(PAIRS).segments.max() == plain(PAIRS).segments.max()

    zero_shot(tmp_path / "encoder").save(tmp_path, CLASSES)
    np.testing.assert_array_equal(Tokenizer.load(open_checkpoint(tmp_path))(PAIRS).ids, prompted(PAIRS).ids)


def test_the_encoders_length_and_lowercasing_are_followed(tmp_path):
    tokenizer = zero_shot(embedder(tmp_path / "encoder", "roberta", max_seq_length=9, do_lower_case=True)).tokenizer
    assert tokenizer.max_length == 9
    np.testing.assert_array_equal(tokenizer([("GREAT",)]).ids, tokenizer([("great",)]).ids)


def test_a_prompt_outside_the_pooling_is_refused(tmp_path):
    with pytest.raises(cue_jax.InputError, match="include_prompt"):
        zero_shot(embedder(tmp_path / "encoder", pooling={"include_prompt": False}, prompt="query: "))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_saves_and_loads_a_cosine_head(family, tmp_path):
    network = zero_shot(FIXTURES / family)
    network.save(tmp_path, CLASSES)
    loaded = Network(open_checkpoint(tmp_path))
    assert loaded.checkpoint.is_zero_shot
    np.testing.assert_array_equal(loaded.encode(SINGLES)[1].logits, network.encode(SINGLES)[1].logits)


def test_the_head_starts_at_the_class_means_but_holds_no_single_row(two_layers):
    start = zero_shot(two_layers).classifier
    vectors = np.random.default_rng(0).normal(size=(6, 1, start.architecture.width)).astype(np.float32)
    # The second class has one row twice, and the third has one row.
    labels, groups = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 1, 2, 3, 3, 4])
    kernel = cosine_head.at_class_means(start, vectors, labels, groups).head.output.kernel[...]
    np.testing.assert_allclose(kernel[:, 0], unit(unit(vectors[:3, 0]).sum(0)), atol=1e-6)
    np.testing.assert_array_equal(kernel[:, 1:], start.head.output.kernel[...][:, 1:])


def test_independent_labels_start_on_the_right_side(two_layers):
    start = zero_shot(two_layers, SIGMOID).classifier
    labels = np.random.default_rng(0).random((200, 3)) < 0.3
    vectors = np.zeros((200, 1, start.architecture.width), np.float32)
    vectors[:, 0, :3], vectors[:, 0, 3] = labels, 2
    head = cosine_head.at_class_means(start, vectors, labels, np.arange(200)).head
    np.testing.assert_array_equal(head_logits(head, vectors) > 0, labels)
