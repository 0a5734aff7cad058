import dataclasses

import jax
import numpy as np
import pytest
import scipy.stats

import cue_jax
from cue_jax.explanation.words import Span, without
from cue_jax.models.inference import Inference
from tests.support import FIXTURES, PAIRS, QUESTIONS, SINGLES, with_temperature

TEXT = "The plot is dull, but the actors shine"


def probabilities(results):
    return [list(result.probabilities.values()) for result in results]


def entropy(result):
    return scipy.stats.entropy(list(result.probabilities.values()), base=len(result.probabilities))


@pytest.fixture(scope="module")
def model(trained_run):
    return cue_jax.load(trained_run)


@pytest.mark.parametrize("family", ["roberta", "albert", "deberta-v2", "modernbert"])
def test_measured_scores_are_what_predict_gives_without_the_word(family):
    model = cue_jax.load(FIXTURES / family)
    explanations = model.explain(PAIRS[::2], shortlist=4)
    np.testing.assert_allclose(probabilities(explanations), probabilities(model.predict(PAIRS[::2])), atol=1e-6)
    for explanation in explanations:
        checked = [word for word in explanation.words if word.measured]
        shorter = model.predict(
            [without(explanation.texts, [Span(word.field, word.start, word.end)]) for word in checked]
        )
        assert len(checked) == 4
        np.testing.assert_allclose([list(word.without.values()) for word in checked], probabilities(shorter), atol=1e-5)
        np.testing.assert_allclose(
            [word.score for word in checked], [explanation.entropy - entropy(result) for result in shorter], atol=1e-5
        )
        assert all(explanation.texts[word.field][word.start : word.end] == word.text for word in explanation.words)
        assert all(word.score == 0 and not word.blamed for word in explanation.words if not word.measured)


def test_verified_checks_the_gradients_top_words_and_agrees_with_occlusion(model):
    verified, occlusion, gradient = (
        model.explain(TEXT, method=method, shortlist=3)[0].words for method in ("verified", "occlusion", "gradient")
    )
    checked = [index for index, word in enumerate(verified) if word.measured]
    assert checked == sorted(np.argsort([-word.score for word in gradient])[:3])
    assert [verified[index].score for index in checked] == pytest.approx(
        [occlusion[index].score for index in checked], abs=1e-5
    )
    assert all(word.measured for word in occlusion)
    assert not any(word.measured for word in gradient)


def test_verified_runs_as_many_texts_for_a_long_one(monkeypatch):
    model, encoded, original = cue_jax.load(FIXTURES / "bert"), [], Inference.features
    monkeypatch.setattr(
        Inference, "features", lambda self, rows, names: encoded.append(len(rows)) or original(self, rows, names)
    )
    for words in (12, 60):
        model.explain("the " * words)
    assert encoded == [1, 10, 1, 10]


@pytest.mark.parametrize("layer", [None, 1])
def test_ufi_is_algorithm_1_on_the_models_own_states(model, layer):
    (explanation,) = model.explain(TEXT, method="ufi", alpha=3, layer=layer)
    predictor = model._predictor
    weights = predictor.calibration.plugin[1]
    features = model.features(TEXT)[0, 0]
    parts = (features @ weights["mean.kernel"] + weights["mean.bias"])[:, None] * weights["decoder"]
    top = np.argsort(-parts @ (parts.sum(0) - features))[:3]
    stop = layer or predictor.network.checkpoint.architecture.layers - 1
    states = jax.jit(lambda encoder, tokens: encoder.run(encoder.embed(tokens), tokens, stop=stop, all_tokens=True))
    by_token = np.asarray(states(model.classifier.encoder, model.batch(TEXT, [0]).tokens))[0] @ parts[top].sum(0)
    starts = np.array([span.start if span.field == 0 else -1 for span in predictor.network.tokenizer.spans([(TEXT,)])])
    tokens_by_word = [np.flatnonzero((word.start <= starts) & (starts < word.end)) for word in explanation.words]
    expected = [by_token[tokens].mean() for tokens in tokens_by_word]
    assert [index for index, _ in explanation.dimensions] == top.tolist()
    np.testing.assert_allclose([word.score for word in explanation.words], expected, atol=1e-4)


def test_ufi_needs_a_plugin_and_a_real_layer(model):
    with pytest.raises(cue_jax.InputError, match="has none"):
        cue_jax.load(FIXTURES / "bert").explain(TEXT, method="ufi")
    with pytest.raises(cue_jax.InputError, match=r"from 0 .* to 3"):
        model.explain(TEXT, method="ufi", layer=4)


def test_a_layer_that_the_method_does_not_read_gets_a_warning(model, warned):
    model.explain(TEXT, method="ufi", layer=1)
    model.explain(TEXT, method="attention")
    assert "layer_not_read" not in warned
    model.explain(TEXT, method="attention", layer=1)
    assert warned["layer_not_read"] == {"method": "attention"}


def test_no_word_is_blamed_when_the_model_is_sure_or_no_word_matters():
    model = cue_jax.load(FIXTURES / "bert")
    for temperature, verdict in ((0.01, "sure"), (100.0, "no_word"), (0.05, "words")):
        explained = with_temperature(model, temperature).explain(SINGLES)
        assert verdict in {explanation.verdict for explanation in explained}
        assert all(bool(explanation.blamed) == (explanation.verdict == "words") for explanation in explained)


def test_only_the_words_that_the_model_read_are_listed(model):
    (explanation,) = model.explain("the " * 100)
    assert (explanation.truncated, len(explanation.words)) == (True, 30)


def test_notebooks_get_markup_as_text(model):
    page = model.explain("<script>alert(1)</script> & co")._repr_html_()
    assert "<script" not in page
    assert "&lt;" in page


def test_a_model_refuses_rows_that_do_not_suit_it(model):
    for rows, message in (
        (QUESTIONS, "multiple choice"),
        (["a", 7], "Row 1 is not a text"),
        (["a", ("b", "c")], "Row 1 has 2"),
    ):
        with pytest.raises(cue_jax.InputError, match=message):
            model.predict(rows)
    assert model.predict([]) == model.explain([]) == []


def test_attention_in_multiple_choice_is_about_the_chosen_choice_and_shows_on_a_sure_row(config_file, tmp_path):
    backbone = cue_jax.Backbone(config_file.with_name("model"), [])
    backbone.save(backbone.classifier, tmp_path / "choices")
    (explanation,) = cue_jax.load(tmp_path / "choices").explain(
        [("<b>Cold food", "I left", "It was fine", "No")], method="attention"
    )
    assert {word.field for word in explanation.words if word.attribution} == {0, 1 + int(explanation.label)}
    page = dataclasses.replace(explanation, verdict="sure")._repr_html_()
    assert ('style="--share: 1.00"' in page, "<b>" in page) == (True, False)
