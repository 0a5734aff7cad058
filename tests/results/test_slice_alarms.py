"""The simulation of `monitor --by`, on a few draws."""

from results.audit.slices import alarms


def test_only_the_shifts_raise_the_alarm_by_slice(few_resamples):
    assert [line["alarms"]["by_slice"] for line in alarms(range(2)).values()] == [0, 1, 1]
