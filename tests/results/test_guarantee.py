"""The simulations of the results page, on fewer draws. Each goes through the public calls."""

import functools
import json

import pytest
import scipy.stats

from results.guarantee import run, simulations, situations
from results.guarantee.simulations import KINDS, SHIFT_KINDS, SHIFTS
from results.guarantee.situations import SITUATIONS

pytestmark = pytest.mark.usefixtures("few_resamples")
DRAWS = 15
# One in fifty sets of draws would break the limit more often than this, if each broke it as often as it may.
MOST_BROKEN = scipy.stats.binom.ppf(0.98, DRAWS, 0.1) / DRAWS
QUICK = {
    "Each text 12 times",
    "Templates with a name and a number",
    "30% stock phrases, 500 rows",
    "Only two confidences",
}


def scaled(kind):
    """With the one calibrator that is quick to fit."""
    return kind._replace(options=kind.options | {"calibrator": "temperature"})


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in SITUATIONS]
)
def test_the_limit_holds_in_each_situation(name):
    situation, rows = SITUATIONS[name]
    figures = simulations.calibrations(situation, min(rows, 2000), scaled(KINDS["one threshold"]), range(DRAWS))
    assert figures["broken"] <= MOST_BROKEN
    assert figures["covered"] >= simulations.SET_COVERAGE - 0.015
    assert figures["answered"] > 0.2 or "customers" in name.lower()


@pytest.mark.parametrize("kind", ["exact", "per class", "multi-label"])
def test_every_kind_of_rule_respects_customers(kind):
    situation = functools.partial(situations.customers, size=3, correlation=0.99)
    figures = simulations.calibrations(situation, 1200, scaled(KINDS[kind]), range(8))
    assert figures["broken"] <= 0.25
    assert figures["answered"] > 0.1


@pytest.mark.parametrize(
    ("name", "alarms"),
    [("It grows from 5% to 15%", 1), ("No shift", 0), ("It shrinks from 5% to 1%", 0)],
)
def test_the_alarm_follows_a_mix_of_classes_that_breaks_the_limit(name, alarms):
    figures = simulations.shifts(SHIFTS[name], scaled(SHIFT_KINDS["one threshold"]), range(3))
    assert (figures["alarm"], figures["missed"]) == (alarms, 0)


def test_real_rows_are_measured_both_ways_and_stored_beside_the_other_parts(cases, tmp_path):
    (tmp_path / "figures.json").write_text('{"shifts": "earlier"}')
    run.store("real", run.real(cases, sizes=[("cr", 60)], seeds=[0]), tmp_path)
    stored = json.loads((tmp_path / "figures.json").read_text())
    assert stored["shifts"] == "earlier"
    assert {name: cell["new_rows"] for name, cell in stored["real"]["figures"]["cr, 60"].items()} == {
        "exact": 100,
        "default": 100,
    }
