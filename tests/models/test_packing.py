import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cue_jax.models.packing import plan_inference
from cue_jax.models.tokenizer import Tokenized
from cue_jax.training.batches import TrainingPlan


def numbered(lengths):
    """Each token's id is its sequence's number, from 1."""
    lengths = np.array(lengths)
    ids = np.repeat(np.arange(1, lengths.size + 1), lengths.ravel())
    return Tokenized(ids, ids % 2, ids > 0, np.concatenate([[0], np.cumsum(lengths)]), np.zeros(len(lengths), bool))


def assert_whole(layout):
    tokens, lengths = layout.tokens(), np.diff(layout.tokenized.bounds)
    assert (tokens.ids > 0).sum() == lengths[layout.sequences].sum()
    for sequence, row, slot in zip(layout.sequences, layout.rows, layout.slots, strict=True):
        columns = np.flatnonzero(tokens.slots[row] == slot)
        assert tokens.ids[row, columns].tolist() == [sequence + 1] * lengths[sequence]
        assert (
            tokens.positions[row, columns].tolist()
            == list(columns - tokens.starts[row, slot])
            == list(range(len(columns)))
        )


def lengths(choices):
    return st.lists(
        st.lists(st.integers(2, 30) | st.integers(2, 600), min_size=choices, max_size=choices), min_size=1, max_size=40
    )


@given(lengths(1) | lengths(3), st.integers(1, 6), st.integers(1, 3), st.integers(1, 8))
def test_an_epoch_holds_every_example_once_in_at_most_two_shapes(sizes, per_part, parts, devices):
    plan = TrainingPlan(numbered(sizes), per_part * parts, 0, parts=parts)
    for epoch in range(2):
        seen = []
        for step in range(plan.steps_per_epoch):
            examples, layout = plan(epoch * plan.steps_per_epoch + step)
            assert_whole(layout.for_devices(devices))
            assert layout.batch(examples, plan.batch_size).where.sum() == len(examples) <= per_part
            seen += examples.tolist()
        assert sorted(seen) == list(range(len(sizes)))
    assert len(set(plan.shapes)) <= 2


@given(lengths(1) | lengths(2))
def test_inference_holds_every_sequence_once_with_at_most_two_shapes_for_usual_lengths(sizes):
    layouts = plan_inference(numbered(sizes), 256, 384)
    for layout in layouts:
        assert_whole(layout)
    assert sorted(np.concatenate([layout.sequences for layout in layouts])) == list(range(np.size(sizes)))
    assert len({layout.shape for layout in layouts if layout.shape.length <= 512}) <= 2


def test_one_long_text_lengthens_only_its_own_batch():
    tokenized = numbered([[8192], [700], *[[100]] * 500, *[[20]] * 500])
    lengths = sorted(layout.shape.length for layout in plan_inference(tokenized, 1024, 768))
    assert lengths[-2:] == [768, 8192]
    assert lengths[-3] <= 256
    lengths = sorted(shape.length for shape in TrainingPlan(numbered([[8192], *[[100]] * 999]), 8, 0).shapes)
    assert lengths[-1] >= 8192 > 256 >= lengths[-2]


def test_batches_depend_on_the_seed_and_epoch_and_hold_little_padding():
    tokenized = numbered(np.random.default_rng(0).gamma(6, 4, (5000, 1)).astype(int) + 4)
    first, again, other = (TrainingPlan(tokenized, 32, seed) for seed in (0, 0, 1))

    def epoch(plan, number):
        return {frozenset(plan(number * plan.steps_per_epoch + step)[0]) for step in range(plan.steps_per_epoch)}

    assert epoch(first, 1) == epoch(again, 1)
    assert not epoch(first, 0) & (epoch(first, 1) | epoch(other, 0))
    assert first.padding_ratio() <= 1.15


def test_batches_draw_evenly_from_groups():
    groups = np.arange(320) % 2
    plan = TrainingPlan(numbered(5 + 20 * groups[:, None]), 16, 0, groups=groups)
    assert {groups[plan(step)[0]].sum() for step in range(20)} == {8}


def test_a_few_long_texts_do_not_lengthen_every_row_of_a_narrow_model():
    tokenized = numbered([[90]] * 10 + [[25]] * 4000 + [[13]] * 1000)

    def row_lengths(width):
        return [layout.shape.length for layout in plan_inference(tokenized, 1024, width)]

    assert sorted(row_lengths(384))[:-1] == [64] * (len(row_lengths(384)) - 1)
    assert len(set(row_lengths(100_000))) == 1


def test_a_lone_short_text_gets_a_row_near_its_length_only_where_that_is_asked():
    def row_length(sizes, snug=True):
        (layout,) = plan_inference(numbered(sizes), 1024, 384, snug=snug)
        assert_whole(layout)
        return layout.shape.length

    assert [row_length([[size]]) for size in (3, 8, 9, 32, 33)] == [8, 8, 16, 32, 64]
    assert row_length([[3], [3]]) == row_length([[3]], snug=False) == 64


def test_batches_of_similar_lengths_hold_every_example_in_few_shapes_with_little_padding():
    lengths = np.random.default_rng(0).lognormal(3.2, 0.35, 20_000).astype(int)
    plan = TrainingPlan(numbered(lengths[:, None]), 32, 0, by_length=True)
    batches = [plan(step)[0] for step in range(plan.steps_per_epoch)]
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert np.quantile([np.ptp(lengths[batch]) for batch in batches], 0.98) <= 1
    assert len(set(plan.shapes)) <= 6
    assert plan.padding_ratio() < 1.25
    assert not any(set(plan(plan.steps_per_epoch)[0]) == set(batch) for batch in batches)


def test_batches_of_similar_lengths_still_draw_evenly_from_groups():
    groups = np.arange(160) % 2
    plan = TrainingPlan(numbered(5 + np.arange(160)[:, None] // 8), 16, 0, groups=groups, by_length=True)
    for step in range(plan.steps_per_epoch):
        examples, _ = plan(step)
        assert (groups[examples].sum(), np.ptp(examples // 8)) == (8, 1)
