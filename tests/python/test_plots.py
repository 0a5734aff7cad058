import numpy as np
import pytest
from matplotlib.figure import Figure

import cue_jax

PROBABILITIES, LABELS = [[0.95, 0.05], [0.05, 0.95], [0.62, 0.38], [0.32, 0.68]], [0, 0, 0, 1]


def test_the_plots_draw_values_worked_by_hand_on_the_given_axes():
    left, right = Figure().subplots(1, 2)
    assert cue_jax.plot_reliability(PROBABILITIES, LABELS, ax=left, name="$x^$") is left
    np.testing.assert_allclose(left.collections[0].get_offsets(), [[0.65, 1], [0.95, 0.5]], atol=1e-6)
    # No threshold parts the two surest rows.
    cue_jax.plot_risk_coverage(PROBABILITIES, LABELS, ax=right)
    np.testing.assert_allclose(right.lines[0].get_xydata(), [[0.5, 0.5], [0.75, 1 / 3], [1, 0.25]])
    left.figure.draw_without_rendering()


def test_results_stand_for_their_test_rows():
    results = cue_jax.evaluate(logits=np.log(PROBABILITIES), labels=LABELS)
    assert cue_jax.plot_risk_coverage(results, ax=Figure().subplots()).lines[0].get_ydata()[-1] == 0.25


@pytest.mark.parametrize(
    ("probabilities", "labels", "message"),
    [
        ([[2.0, -1.0]], [0], "take their softmax"),
        ([[0.5, 0.5]], ["a"], "class numbers"),
        ([0.5], [0], "should have shapes"),
    ],
)
def test_bad_input_is_refused(probabilities, labels, message):
    with pytest.raises(cue_jax.InputError, match=message):
        cue_jax.plot_reliability(probabilities, labels)
