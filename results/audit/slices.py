"""How often `monitor --by` raises its alarm, with and without a shift in one slice.

    python -m results.audit.slices

The logits are simulated. One of four channels has always been harder. The figures go beside this file.
"""

import logging
import pathlib
from collections.abc import Iterable

import numpy as np

import cue_jax
from cue_jax.cli.process import tune_process
from cue_jax.metrics import intervals
from results.guarantee.run import store

HERE = pathlib.Path(__file__).parent
DRAWS = 100
_LABELLED_ROWS, _NEW_ROWS, _CLASSES = 1500, 3000, 3
_CHANNELS = ("mail", "web", "app", "chat")
_FIRST_DAY, _WEEKS = np.datetime64("2025-03-03"), 8
SHIFTS = ("No shift", "One channel gets harder", "The last week gets harder")


def _rows(generator: np.random.Generator, count: int, shift: str) -> dict[str, np.ndarray]:
    channel = generator.choice(_CHANNELS, count)
    day = generator.integers(7 * _WEEKS, size=count)
    is_shifted = [np.zeros(count, bool), channel == "web", day >= 7 * (_WEEKS - 1)][SHIFTS.index(shift)]
    strength = np.where(channel == "chat", 2, 4) / np.where(is_shifted, 2, 1)
    logits = generator.normal(size=(count, _CLASSES)) * strength[:, None]
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(-1)
    return {"logits": logits, "labels": labels, "channel": channel, "day": (_FIRST_DAY + day).astype(str)}


def alarms(seeds: Iterable[int]) -> dict[str, dict[str, dict[str, float]]]:
    """For each shift, the share of draws with an alarm: without slices, and with those of both columns."""
    raised: dict[str, list[tuple[bool, bool]]] = {shift: [] for shift in SHIFTS}
    for seed in seeds:
        generator = np.random.default_rng(seed)
        model = cue_jax.calibrate(logits=_rows(generator, _LABELLED_ROWS, SHIFTS[0]), calibrator="temperature").model
        for shift, draws in raised.items():
            found = cue_jax.monitor(model, logits=_rows(generator, _NEW_ROWS, shift), by=["channel", "day"], seed=seed)
            draws.append((any(signal["shifted"] for signal in found["signals"].values()), found["shifted"]))

    table = {}
    for shift, draws in raised.items():
        whole, by_slice = np.mean(draws, 0).tolist()
        table[shift] = {"alarms": {"draws": len(draws), "whole": whole, "by_slice": by_slice}}
    return table


if __name__ == "__main__":
    tune_process()
    logging.disable(logging.WARNING)
    # The report's bootstrap would take most of the time, and decides no alarm.
    intervals.RESAMPLES = 50
    store("monitor", alarms(range(DRAWS)), HERE)
