"""The probe's closed forms, against regressions that are really fitted again without each row."""

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.special
from sklearn.linear_model import Ridge

import cue_jax

ROWS, CLASSES, PENALTIES = 40, 3, np.logspace(-2, 2, 9)


def problem(choices, width, seed=0):
    generator = np.random.default_rng(seed)
    labels = np.arange(ROWS) % CLASSES
    gold, values = np.eye(CLASSES)[labels], 5 + generator.normal(size=(ROWS, choices, width))
    values[..., : CLASSES // choices] += 2 * gold.reshape(ROWS, choices, -1)
    return gold + generator.normal(size=gold.shape), values, labels


def reference(logits, values, labels, new_logits, new_values):
    choices, flat = values.shape[1], values.reshape(-1, values.shape[-1])

    def inputs(vectors):
        scaled = (vectors - flat.mean(0)) / (flat.std(0) + 0.3 * flat.std(0).mean())
        scaled /= np.linalg.norm(scaled, axis=-1, keepdims=True)
        return scaled - scaled.mean(1, keepdims=True) * (choices > 1)

    rows, targets = inputs(values), np.eye(CLASSES)[labels].reshape(ROWS, choices, -1)

    def scores(penalty, kept, asked):
        ridge = Ridge(penalty).fit(np.concatenate(rows[kept]), np.concatenate(targets[kept]))
        return ridge.predict(np.concatenate(asked)).reshape(len(asked), CLASSES)

    left_out = {
        penalty: np.concatenate([scores(penalty, np.arange(ROWS) != row, rows[[row]]) for row in range(ROWS)])
        for penalty in PENALTIES
    }
    best = min(left_out, key=lambda penalty: np.square(left_out[penalty] - targets.reshape(ROWS, -1)).sum())

    def mixed(point, row_logits, expert_scores):
        return point[0] * row_logits + point[1] * expert_scores + point[2:] * (choices == 1)

    def loss(point):
        likelihood = scipy.special.log_softmax(mixed(point, logits, left_out[best]), -1)[np.arange(ROWS), labels]
        return ((point[0] - 1) ** 2 + (point[1] / 10) ** 2 + (point[2:] ** 2).sum()) / 2 - likelihood.sum()

    point = scipy.optimize.minimize(loss, np.ones(5), bounds=[(0, None)] * 2 + [(None, None)] * 3, tol=1e-12).x
    return scipy.special.softmax(mixed(point, new_logits, scores(best, slice(None), inputs(new_values))), -1)


@pytest.mark.parametrize(("choices", "width"), [(1, 8), (1, 60), (3, 8)])
def test_the_probe_matches_regressions_fitted_one_by_one(choices, width):
    (logits, values, labels), (new_logits, new_values, _) = problem(choices, width), problem(choices, width, 1)
    weights = cue_jax.fit_probe(logits, {"a": values}, labels)
    actual = scipy.special.softmax(np.asarray(cue_jax.apply_probe(weights, new_logits, {"a": new_values})), -1)
    np.testing.assert_allclose(actual, reference(logits, values, labels, new_logits, new_values), atol=2e-3)


@pytest.mark.parametrize("choices", [1, 3])
def test_rows_in_blocks_give_the_same(choices, monkeypatch):
    logits, values, labels = problem(choices, 8)
    whole = cue_jax.fit_probe(logits, {"a": values}, labels)
    monkeypatch.setattr("cue_jax.functional.experts._BLOCK", 16)
    # One masked row more makes a new shape, which is traced afresh.
    logits, values, labels = (np.concatenate([array, array[:1]]) for array in (logits, values, labels))
    in_blocks = cue_jax.fit_probe(logits, {"a": values}, labels, where=np.arange(ROWS + 1) < ROWS)
    for name, expected in whole.items():
        np.testing.assert_allclose(in_blocks[name], expected, atol=1e-3)


def test_wide_noise_with_balanced_classes_leaves_a_temperature():
    """Centred rows sum to 0, so a careless leave-one-out score would be the label itself."""
    generator, labels = np.random.default_rng(0), np.arange(200) % 2
    logits = 3 * (np.eye(2)[labels] + generator.normal(size=(200, 2)))
    noise, new = ({"a": generator.normal(size=(200, 256))} for _ in range(2))
    probed = cue_jax.apply_probe(cue_jax.fit_probe(logits, noise, labels), logits, new)
    scaled = logits / float(cue_jax.search_temperature(logits, labels))
    nll = jax.jit(cue_jax.negative_log_likelihood)
    assert float(nll(probed, labels)) == pytest.approx(float(nll(scaled, labels)), rel=0.03)


def test_logits_that_point_the_wrong_way_get_no_weight():
    logits, values, labels = problem(1, 8)
    assert cue_jax.fit_probe(logits - 5 * np.eye(3)[labels], {"a": values}, labels)["logit_weight"] == 0


def test_masked_rows_are_ignored_under_jit_and_vmap_even_if_they_hold_nan():
    logits, values, labels = problem(1, 8)
    masks = np.stack([np.arange(ROWS) < count for count in (30, 1, 0)])
    spoilt = [np.stack([np.where(mask, array.T, np.nan).T for mask in masks]) for array in (logits, values[:, 0])]

    def probed(row_logits, row_values, where):
        weights = cue_jax.fit_probe(row_logits, {"a": row_values}, labels[: len(where)], where=where)
        return cue_jax.apply_probe(weights, logits, {"a": values})

    actual = jax.jit(jax.vmap(probed))(*spoilt, masks)
    np.testing.assert_allclose(actual[0], probed(logits[:30], values[:30], masks[0, :30]), atol=2e-3)
    assert np.isfinite(actual).all()


def test_a_feature_of_another_shape_is_refused():
    logits, values, labels = problem(1, 8)
    with pytest.raises(ValueError, match=r"cannot have shape \(39, 1, 8\)"):
        cue_jax.fit_probe(logits, {"a": values[1:]}, labels)
