import dataclasses

import numpy as np
import pytest

from results.cme_trial import run
from tests.support import read_jsonl


def test_only_rows_of_one_length_are_compared():
    signal, lengths = np.array([1, 2, 2, 9, 8, 0.0]), np.array([5, 5, 5, 7, 7, 9])
    right = np.array([False, True, False, True, False, False])
    # At 5 tokens a win and a tie, and at 7 a win.
    assert run.auroc_at_equal_length(signal, right, lengths) == pytest.approx(2.5 / 3)


@pytest.mark.slow
def test_a_run_is_stored_once(data, model, tmp_path):
    trial = run.trials_for(data)["bert-base"]
    config = dataclasses.replace(trial.configs["CME"], model=model, epochs=1)
    trial = trial._replace(configs={"CME": config}, seeds=[0], rows={"train": 40})
    for _ in range(2):
        run.main("small", trial, tmp_path / "work", tmp_path / "runs.jsonl")

    (stored,) = read_jsonl(tmp_path / "runs.jsonl")
    assert (stored["rows"]["train"], len(stored["dev_losses"])) == (40, 1)
    assert stored["test"]["nll_with_temperature"] < stored["test"]["nll"]
    assert "ood.ece_with_temperature" in run.tables(tmp_path / "runs.jsonl")
