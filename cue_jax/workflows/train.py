"""`cue-jax train`: fine-tune, fit the plug-in, calibrate and evaluate."""

import dataclasses

from etils import epath

from cue_jax import files
from cue_jax.assessment.assess import Scored, assess, encode
from cue_jax.config.loading import locate_config, run_config
from cue_jax.config.training import Config, changed, describe, digest
from cue_jax.data.splits import partition
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.prediction import fitting
from cue_jax.prediction.calibration import Calibration
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.readout import RAW
from cue_jax.report.results import Results
from cue_jax.runs import identity as identities
from cue_jax.runs import run_folder
from cue_jax.training import finetuned_model
from cue_jax.training.plugin_training import train_plugin


def train(config: Config | files.PathLike, out: files.PathLike | None = None) -> Results:
    """Run a `Config`, or a config file's path or name, in the folder `out`. The same call again resumes it."""
    if not isinstance(config, Config):
        name, config = config, run_config(config, Config)
        out = out or default_folder(name, config)
    splits = finetuned_model.read_splits(config)
    identity = identities.of_training(config, splits, finetuned_model.starting_checkpoint(config))
    if config.guarantees.asked:
        # The guarantees need rows that picked neither the epoch nor the temperature.
        dev = splits["dev"]
        splits["dev"], splits["rules"] = (
            dev[part] for part in partition(dev.texts, (0.5, 0.5), config.seed, f"{dev.source} (dev)")
        )

    with run_folder.claim(out or default_folder(None, config), "train", identity, describe(config)) as folder:
        devices = Devices()
        predictor = finetuned_model.finetuned(config, splits, folder, devices)
        if hosts.primary_says((folder / run_folder.CALIBRATION).exists()):
            predictor = dataclasses.replace(predictor, calibration=Calibration.load(folder))
        else:
            predictor = _calibrated(predictor, config, splits, folder)
            hosts.on_primary(lambda: predictor.calibration.save(folder))
        scored = {name: _score(predictor, name, splits) for name in splits if name in ("test", "ood")}
        return assess("train", config.model, scored, predictor.calibration, predictor, folder, seed=config.seed)


def default_folder(name: files.PathLike | None, config: Config) -> str:
    """`runs/NAME` for a config as it stands, with a mark of the settings once any is overridden."""

    def mark(config: Config) -> str:
        return digest({key: value for key, value in changed(config).items() if key not in identities.NO_EFFECT})

    if name is None:
        return f"runs/train-{mark(config)}"
    path, argument = locate_config(name)
    unchanged = argument is None and mark(config) == mark(run_config(name, Config))
    return f"runs/{path.stem}" + ("" if unchanged else f"-{mark(config)}")


def _calibrated(predictor: Predictor, config: Config, splits: finetuned_model.Splits, folder: epath.Path) -> Predictor:
    features = {name: predictor.encode(splits[name].texts)[1] for name in ("dev", "rules", "ood_dev") if name in splits}
    labels, raw = (
        splits["dev"].labels,
        {name: predictor.readout.all_logits(own)[RAW] for name, own in features.items()},
    )
    calibration = fitting.with_temperature(predictor.calibration, raw["dev"], labels)
    if "ood_dev" in splits:
        calibration = dataclasses.replace(
            calibration, ood_temperature=fitting.fit_temperature(raw["ood_dev"], splits["ood_dev"].labels)
        )
    if config.plugin is not None:
        plugin = config.plugin.tuned(calibration.temperature or 1)
        weights = train_plugin(
            plugin,
            predictor.readout.head,
            predictor.encode(splits["train"].texts)[1],
            splits["train"].labels,
            seed=config.seed,
            folder=folder,
            settings=config.logging,
            devices=predictor.inference.devices,
        )
        calibration = dataclasses.replace(calibration, plugin=plugin, plugin_weights=weights)
    readout = dataclasses.replace(predictor, calibration=calibration).readout
    fit = readout.all_logits(features["dev"])
    calibration = fitting.with_method(calibration, fit, labels, config.seed)
    if "rules" in splits:
        calibration = fitting.with_rules(
            calibration, fit, readout.all_logits(features["rules"]), splits["rules"].labels, config.guarantees
        )
    return dataclasses.replace(predictor, calibration=calibration)


def _score(predictor: Predictor, name: str, splits: finetuned_model.Splits) -> Scored:
    features, truncated = encode(predictor, splits[name])
    logits = predictor.readout.all_logits(features)
    return Scored(splits[name], predictor.calibration.for_split(name, logits), truncated)
