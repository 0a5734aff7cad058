"""Runs one cell of a sweep: fine-tune, calibrate on dev, and measure."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.calibrators.base import RAW, Weights
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.model_selection import named_plugin
from cue_jax.calibration.settings import Settings
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.explanation.attribution import scored_dimensions
from cue_jax.functional.mc_dropout import mc_dropout_scores
from cue_jax.methods.mc_dropout import MCDropout, dropout_passes, mean_logits
from cue_jax.methods.plugin import Plugin
from cue_jax.metrics import intervals, single_label
from cue_jax.models.encoder import HEAD_INPUT
from cue_jax.models.evidence import FEATURES, Evidence, over_rows, with_features
from cue_jax.models.links import log_losses
from cue_jax.prediction.sources import NetworkSource
from cue_jax.runs.identity import describe
from cue_jax.sweeps.cells import Cell
from cue_jax.sweeps.results import CellResult, SplitResult
from cue_jax.training import from_config
from cue_jax.training.plugins import trained_plugin
from cue_jax.training.training_log import read_log

_TENTHS = 10
_CURVE_POINTS = 60


class Runner:
    """Runs cells, keeping the last fine-tuned model and its features for the cells that share them."""

    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self._model: _Finetuned | None = None

    def run(self, cell: Cell) -> None:
        method = cell.method
        if self._model is None or self._model.folder != cell.finetune_folder:
            self._model = None  # Free the last model first.
            self._model = _Finetuned(cell, self.devices)
        model = self._model

        calibrations = {split: _calibrate(cell, model, split) for split in ("dev", "ood_dev") if split in model.splits}
        calibration = calibrations["dev"]

        # Get the method's logits, and any analysis that only its kind of method has.
        reported = [split for split in ("test", "ood") if split in model.splits]
        analyses: dict[str, object] = {}
        if isinstance(method.afterwards, MCDropout):
            passes = {split: model.dropout_passes(split, method.afterwards, cell.seed) for split in reported}
            logits = {split: mean_logits(passes[split]) for split in reported}
            analyses["dropout_auroc"] = dropout_auroc(passes["test"], model.splits["test"].labels)
        else:
            name = RAW if method._only_finetunes else calibration.method
            if method.afterwards is not None:
                name = method.afterwards.name
            logits = {split: calibration.all_logits(model.rows(split).evidence)[name] for split in ("dev", *reported)}
        if calibration.plugin is not None:
            analyses["removal"] = _dimension_removal(*calibration.plugin, model.rows("test"), cell.config.bins)

        result = CellResult.model_validate(
            {
                "objective": describe(cell.objective),
                "afterwards": describe(method.afterwards),
                "seed": cell.seed,
                "devices": str(self.devices),
                "temperatures": {split: fitted.temperature for split, fitted in calibrations.items()},
                "splits": {
                    split: _measure(cell, split, model.rows(split), logits[split], calibrations) for split in logits
                },
                "curves": _loss_curves(model.folder if calibration.plugin is None else cell.folder),
                **analyses,
            }
        )
        hosts.on_primary(lambda: cell.finish(result))


class _Finetuned:
    """A cell's fine-tuned model, which is trained unless its folder holds it. It encodes each split once."""

    def __init__(self, cell: Cell, devices: Devices) -> None:
        self.folder = cell.finetune_folder
        self.splits = cell.setting.splits
        setting = cell.setting
        self._network = from_config.finetuned(
            cell.config, setting.step_dtype, self.splits, self.folder, devices, setting.conventions
        )
        self._source = NetworkSource(setting.name, self._network)
        self._encoded: dict[str, LabelledEvidence] = {}
        hosts.on_primary(lambda: files.remove(self.folder / "checkpoints"))

    def rows(self, split: str) -> LabelledEvidence:
        if split not in self._encoded:
            features = () if split == "train" else FEATURES
            self._encoded[split] = self._source.evidence(self.splits[split], features)
        return self._encoded[split]

    def dropout_passes(self, split: str, dropout: MCDropout, seed: int) -> np.ndarray:
        tokenized = self._network.tokenizer(self.splits[split].texts)
        return dropout_passes(self._network, tokenized, self.rows(split).evidence, dropout, seed)


def _calibrate(cell: Cell, model: _Finetuned, split: str) -> Calibration:
    """A temperature, fitted on all rows of the split. On dev, the method's calibrator or plug-in is fitted too."""
    method = cell.method
    rows = model.rows(split)
    if split == "dev" and method.calibrator is not None:
        settings = Settings(calibrator=method.calibrator, seed=cell.seed)
        plugin = named_plugin(method.calibrator)
    else:
        # The papers' baseline is the plain search, with no caution.
        settings = Settings(calibrator=Temperature(caution=0), seed=cell.seed)
        plugin = method.afterwards if split == "dev" and isinstance(method.afterwards, Plugin) else None
        # Without the other features, no time goes on a detector that a cell does not measure.
        rows = dataclasses.replace(rows, evidence=with_features(rows.evidence, [HEAD_INPUT]))

    trained = None
    if plugin is not None:
        training_set = model.rows("train")
        trained = trained_plugin(plugin, settings, rows, training_set, folder=cell.folder, logging=cell.config.logging)
    return pipeline.calibrate(rows, settings, splitting.no_hold_out(rows.examples), trained).calibration


def _measure(
    cell: Cell, split: str, rows: LabelledEvidence, logits: np.ndarray, calibrations: dict[str, Calibration]
) -> SplitResult:
    """The metrics of the method's logits, and how they compare with temperature scaling of the same model."""
    labels, bins = rows.labels, cell.config.bins
    reliability = single_label.top_label_reliability(logits, labels, bins)
    metrics = single_label.point_estimates(logits, labels, bins)
    metrics["ece_noise_floor"] = reliability.noise_floor()
    metrics["labels_kept"] = float(np.mean(logits.argmax(-1) == rows.evidence.logits.argmax(-1)))

    def scaled(fitted_on: str) -> np.ndarray:
        return calibrations[fitted_on].calibrators[Temperature.name].logits(rows.evidence)

    if cell.method._only_finetunes:
        metrics["ece_temperature"] = single_label.point_estimates(scaled("dev"), labels, bins)["ece"]
        if split == "ood" and "ood_dev" in calibrations:
            metrics["ece_ood_temperature"] = single_label.point_estimates(scaled("ood_dev"), labels, bins)["ece"]
    elif not cell.method.temperature:
        changes = log_losses(logits, labels) - log_losses(scaled("dev"), labels)
        change = intervals.mean_with_interval(changes, cell.seed, rows.groups)
        metrics["nll_change"] = change.mean
        metrics["nll_change_low"], metrics["nll_change_high"] = change.interval
    return SplitResult.model_validate({**metrics, "n": len(rows), "reliability": reliability.to_json()})


def dropout_auroc(passes: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """How well each of MC dropout's scores ranks the wrong rows above the right ones."""
    wrong = passes.mean(1).argmax(-1) != labels
    if wrong.all() or not wrong.any():
        return {}

    def auroc(scores: np.ndarray) -> float:
        right_scores = np.sort(scores[~wrong])
        below = np.searchsorted(right_scores, scores[wrong], side="left")
        below_or_tied = np.searchsorted(right_scores, scores[wrong], side="right")
        return float(np.mean(below + below_or_tied) / 2 / len(right_scores))

    return {name: auroc(np.asarray(scores)) for name, scores in mc_dropout_scores(passes)._asdict().items()}


def _dimension_removal(plugin: Plugin, weights: Weights, rows: LabelledEvidence, bins: int) -> dict[str, list[float]]:
    """The metrics when each row loses the first, second, … tenth of UFI's ranking (Li et al., 2023, Figure 3)."""
    logits = over_rows(functools.partial(_without_each_tenth, plugin, weights), rows.evidence)
    by_tenth = [single_label.point_estimates(logits[:, tenth], rows.labels, bins) for tenth in range(_TENTHS)]
    return {name: [metrics[name] for metrics in by_tenth] for name in ("accuracy", "macro_f1", "ece", "entropy")}


@functools.partial(jax.jit, static_argnums=0)
def _without_each_tenth(plugin: Plugin, weights: Weights, evidence: Evidence) -> jax.Array:
    """Logits of shape (rows, tenths, classes)."""
    latent, scores = scored_dimensions(plugin, weights, evidence)
    ranks = jnp.argsort(jnp.argsort(-scores))
    tenths = ranks * _TENTHS // scores.shape[-1]

    def without(tenth: jax.Array) -> jax.Array:
        assert evidence.head is not None
        return plugin.decode(weights, jnp.where(tenths == tenth, 0, latent), evidence.head)

    return jax.vmap(without, out_axes=1)(jnp.arange(_TENTHS))


def _loss_curves(folder: epath.Path) -> dict[str, list[float]]:
    """The steps and loss terms of the last phase in the folder's log, averaged down to a few dozen points."""
    log = read_log(folder)
    records = [record for record in log if "loss" in record and record["phase"] == log[-1]["phase"]]
    if not records:
        return {}
    curves = {}
    for name in records[0]:
        if name not in ("phase", "epoch", "gradient_norm"):
            parts = np.array_split([record[name] for record in records], min(len(records), _CURVE_POINTS))
            curves[name] = [float(f"{part.mean():.4g}") for part in parts]
    return curves
