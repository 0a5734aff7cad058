"""The CUE plug-in that UFI reads. A calibration that has none gets it when UFI first needs it."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping

import numpy as np

from cue_jax.calibration.calibrators.base import Weights
from cue_jax.calibration.calibrators.plugin import TrainedPlugin
from cue_jax.calibration.measurement import Outputs
from cue_jax.data.examples import Examples
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.errors import InputError, require
from cue_jax.methods.cue import CUE
from cue_jax.models.loading import tensor_files
from cue_jax.prediction.predictor import Predictor
from cue_jax.runs import run_folder
from cue_jax.runs.stored_results import read_splits
from cue_jax.spelling import command, flag

logger = logging.getLogger(__name__)

# The outputs that a calibration in memory was measured on, by split.
Reported = Mapping[str, Outputs] | None

# Each row has to be encoded again, and more would hardly change the plug-in's directions.
_MOST_ROWS = 4000


def reported_rows(predictor: Predictor, reported: Reported) -> Examples | None:
    """The rows that the calibration was measured on. An export and a pickle have none."""
    if reported:
        return reported["test"].examples
    if predictor.run is None:
        return None
    return read_splits(predictor.run, predictor.calibration.link).examples["test"]


def can_have_plugin(predictor: Predictor, reported: Reported) -> bool:
    calibration = predictor.calibration
    has_rows = bool(reported) or predictor.run is not None
    return not calibration.zero_shot and (calibration.plugin is not None or has_rows)


def with_plugin(predictor: Predictor, reported: Reported) -> Predictor:
    """The predictor with a plug-in. A new one reads no labels, and changes no answer."""
    calibration = predictor.calibration
    require(
        can_have_plugin(predictor, reported),
        f"UFI reads a CUE plug-in, and {predictor.name} has none, nor the texts to fit one on. Pass a run's folder, or "
        f"a model from {command('calibrate')} with {flag('--calibrator', 'cue')}. {flag('--method', 'verified')} "
        "needs no plug-in.",
    )
    if calibration.plugin is not None:
        return predictor

    plugin = CUE().tuned(calibration.temperature or 1.0)
    weights = _kept_weights(predictor) or _new_weights(plugin, predictor, reported)
    fitted = TrainedPlugin(plugin, weights, saw_fit_set=True).as_calibrator()
    calibrators = {**calibration.calibrators, plugin.name: fitted}
    return predictor.with_calibration(dataclasses.replace(calibration, calibrators=calibrators))


def _kept_weights(predictor: Predictor) -> Weights | None:
    weights = None
    if predictor.run is not None:
        # Weights that are missing or damaged are fitted again.
        with contextlib.suppress(InputError):
            weights = tensor_files.read_tensors(predictor.run / run_folder.UFI_PLUGIN)
    return weights if all(hosts.from_all(weights is not None)) else None


def _new_weights(plugin: CUE, predictor: Predictor, reported: Reported) -> Weights:
    # Importing the training loop would slow the start of every prediction.
    from cue_jax.training.config import Logging
    from cue_jax.training.plugins import train_plugin

    examples = reported_rows(predictor, reported)
    assert examples is not None
    network, seed = predictor.network, predictor.calibration.settings.seed
    examples = examples[np.sort(np.random.default_rng(seed).permutation(len(examples))[:_MOST_ROWS])]
    logger.info("Fitting CUE's plug-in for UFI, on %s rows of %s.", f"{len(examples):,}", predictor.name)
    features = network.head_inputs(examples.texts)
    weights = train_plugin(
        plugin, network.head, features, examples.labels, seed=seed, folder=None, settings=Logging(), devices=Devices()
    )

    def keep() -> None:
        if predictor.run is None:
            return
        # A run that cannot be written to costs only time.
        with contextlib.suppress(OSError, InputError), run_folder.writing_state(predictor.run) as scratch:
            tensor_files.write_tensors(scratch / run_folder.UFI_PLUGIN, weights)

    hosts.on_primary(keep)
    return weights
