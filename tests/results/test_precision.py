import dataclasses
import json

import pytest

import cue_jax
from results.precision import run


@pytest.mark.slow
def test_both_dtypes_are_trained_and_their_attributions_compared(two_layers, labelled_file, tmp_path):
    data = cue_jax.Data(train=labelled_file, held_out=0.2)
    config = dataclasses.replace(run.config_for(tmp_path), model=two_layers, data=data, epochs=1)
    run.main(config, tmp_path / "work", tmp_path, seeds=[0])

    figures = json.loads((tmp_path / "figures.json").read_text())
    (exact,), (rough,) = figures["runs"].values()
    assert 0 < abs(exact["nll"] - rough["nll"]) < 0.05
    assert 0.9 < figures["attributions"][0]["median_cosine"] < 1
