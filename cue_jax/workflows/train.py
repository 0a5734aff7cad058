"""`cue-jax train`: fine-tune, fit the plug-in, calibrate and evaluate."""

import dataclasses

from etils import epath

from cue_jax import files
from cue_jax.assessment.assess import assess
from cue_jax.assessment.scoring import encode, score, warn_of_truncation
from cue_jax.calibration.fit import fit
from cue_jax.calibration.plan import Plan, only_temperature, plan_for_rows
from cue_jax.calibration.state import Calibration
from cue_jax.config.loading import locate_config, run_config
from cue_jax.config.training import Config, changed, describe, digest
from cue_jax.data.cutting import partition
from cue_jax.devices.mesh import Devices
from cue_jax.prediction.predictor import Predictor
from cue_jax.report.results import Results
from cue_jax.runs import identity, run_folder
from cue_jax.runs.stored_calibration import fitted_once
from cue_jax.training.finetuned_model import Splits, finetuned, read_splits, starting_checkpoint
from cue_jax.training.plugin_training import plugin_trainer


def train(config: Config | files.PathLike, out: files.PathLike | None = None) -> Results:
    """Fine-tune a classifier, fit its plug-in if it has one, calibrate it on dev and measure it on test.

    Args:
        config: A `Config`, a config file's path, or the name of a shipped one such as "quickstart".
        out: The run's folder, by default under `runs/`. The same call again resumes the run.

    Returns:
        The `Results` on the test split. Their `model` is ready to predict.

    Example:
        >>> import cue_jax, pandas
        >>> data = cue_jax.Data(train=pandas.read_csv("labelled.csv"))
        >>> cue_jax.train(cue_jax.Config(model="my-model", data=data, epochs=1), "runs/tuned").model.labels
        ('negative', 'positive')
    """
    if not isinstance(config, Config):
        name, config = config, run_config(config, Config)
        out = out or default_folder(name, config)
    out, splits = out or default_folder(None, config), read_splits(config)
    settings = identity.of_training(config, splits, starting_checkpoint(config))
    if config.guarantees.asked:
        # The guarantees need rows that picked neither the epoch nor the calibrator.
        # A folder keeps the cut that it began with, and format 1 did not cut by class.
        dev = splits["dev"]
        labels = dev.labels if run_folder.format_of(out) > 1 else None
        splits["dev"], splits["rules"] = (
            dev[part] for part in partition(dev.texts, (0.5, 0.5), config.seed, f"{dev.source} (dev)", labels)
        )
    plan = plan_for_rows(config.calibrator, splits["dev"], plugin=config.plugin)

    with run_folder.claim(out, "train", settings, describe(config)) as folder:
        predictor = finetuned(config, splits, folder, Devices())
        calibration, scored = fitted_once(folder, lambda: _fit(predictor, config, plan, splits, folder)), {}
        for name in (name for name in splits if name in ("test", "ood")):
            encoded = encode(predictor.network, splits[name], calibration.features)
            warn_of_truncation(predictor.network, encoded)
            scored[name] = score(calibration, encoded, name)
        predictor = predictor.with_calibration(calibration)
        return assess("train", predictor, scored, folder, seed=config.seed, model=config.model)


def default_folder(name: files.PathLike | None, config: Config) -> str:
    """`runs/NAME` for a config as it stands, with a mark of the settings once any is overridden."""

    def mark(config: Config) -> str:
        return digest({key: value for key, value in changed(config).items() if key not in identity.NO_EFFECT})

    if name is None:
        return f"runs/train-{mark(config)}"
    path, argument = locate_config(name)
    unchanged = argument is None and mark(config) == mark(run_config(name, Config))
    return f"runs/{path.stem}" + ("" if unchanged else f"-{mark(config)}")


def _fit(predictor: Predictor, config: Config, plan: Plan, splits: Splits, folder: epath.Path) -> Calibration:
    network, blank, train = predictor.network, predictor.calibration, splits["train"]
    calibration = fit(
        blank,
        plan,
        encode(network, splits["dev"], plan.features).labelled,
        encode(network, splits["rules"], plan.features).labelled if "rules" in splits else None,
        guarantees=config.guarantees,
        train_plugin=plugin_trainer(
            lambda: (network.encode(train.texts)[1], train.labels), config.seed, folder, config.logging
        ),
        plugin_has_own_rows=True,
        seed=config.seed,
    )
    if "ood_dev" not in splits:
        return calibration
    out_of_domain = fit(blank, only_temperature(), encode(network, splits["ood_dev"], ()).labelled)
    return dataclasses.replace(calibration, ood_temperature=out_of_domain.temperature)
