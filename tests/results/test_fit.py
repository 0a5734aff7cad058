"""The comparison of `fit` with its peers, and the guarantee's simulations through it."""

import pytest
import scipy.stats

from results.fit import run, simulations
from results.fit.sets import SETS
from results.guarantee.simulations import KINDS
from results.guarantee.situations import SITUATIONS

pytestmark = pytest.mark.usefixtures("few_resamples")


def test_no_fresh_row_can_be_drawn(data):
    labelled = SETS["emotion"](data)
    assert labelled.pool
    assert not set(labelled.pool) & set(labelled.fresh)


@pytest.mark.parametrize("name", ["emotion", "nlupp"])
def test_each_draw_is_measured_once(data, model, tmp_path, name, monkeypatch):
    monkeypatch.setattr("results.fit.sets._NLUPP_POOL", 200)
    draws = [(contender, name, 60, 0) for contender in ("frozen", "regression")]
    run.add_draws(data, draws * 2, tmp_path / "draws.jsonl", model)
    table = run.means(run.stored(tmp_path / "draws.jsonl"))
    assert [figures["draws"] for figures in table.values()] == [1, 1]
    assert all(0.3 < figures["accuracy"] <= 1 and figures["nll"] < 2 for figures in table.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Twins by a full stop or a typo", "Pairs that share a premise"])
def test_the_limit_holds_through_fit(model, name):
    situation, _ = SITUATIONS[name]
    figures = simulations.fits(model, situation, 1200, KINDS["one threshold"], range(8))
    # One in fifty sets of draws would break the limit more often than this, if each broke it as often as it may.
    assert figures["broken"] <= scipy.stats.binom.ppf(0.98, 8, 0.1) / 8
    assert figures["answered"] > 0.3
