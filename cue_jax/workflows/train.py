"""`cue-jax train`: fine-tune, fit the plug-in, calibrate and evaluate."""

import dataclasses

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.api.results import Results
from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import Signature
from cue_jax.calibration.measurement import score
from cue_jax.calibration.model_selection import named_plugin
from cue_jax.calibration.settings import NO_GUARANTEES, Settings
from cue_jax.data.examples import Examples
from cue_jax.data.unfit_rows import are_among, warn_of_training_rows, without_sampled_answers, without_training_rows
from cue_jax.devices.mesh import Devices
from cue_jax.methods.plugin import Plugin
from cue_jax.metrics.effective_size import say_what_rows_are_worth
from cue_jax.models.links import require_serves
from cue_jax.models.tokenizer import Tokenizer
from cue_jax.notices import keeping_warnings, warn
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import NetworkSource
from cue_jax.runs import identity, run_folder
from cue_jax.runs.identity import changed, describe, digest
from cue_jax.runs.migrations import Conventions
from cue_jax.runs.stored_calibration import finished_calibration, keep_calibration
from cue_jax.spelling import flag
from cue_jax.training.config import Config, locate_config, run_config
from cue_jax.training.from_config import (
    Splits,
    as_begun,
    class_weights,
    finetuned,
    read_splits,
    starting_checkpoint,
    trained_on,
    training_identity,
)
from cue_jax.training.plugins import trained_plugin
from cue_jax.workflows.reporting import report

_REPORTED_SPLITS = ("test", "ood")


@keeping_warnings()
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
    name = None
    if not isinstance(config, Config):
        name = config
        config = run_config(name, Config)
    out = out or default_folder(name, config)
    config = as_begun(config, out)
    require_serves(config.objective, config._link, "objective")

    # Refuse what cannot work before the model is a part of the folder's identity: a mended one needs no new folder.
    conventions = run_folder.conventions_of(out)
    splits = read_splits(config, conventions)
    start = starting_checkpoint(config, conventions)
    Tokenizer.load(start)
    dev, settings = _usable_dev(config, splits, conventions)
    halves, split = _split_dev(dev, settings, conventions)
    plugin = config.plugin or named_plugin(config.calibrator)
    signature = Signature(classes=dev.classes, link=dev.link, texts_per_row=len(dev.texts[0]))
    pipeline.check(dev, signature, settings, split, plugin)
    class_weights(config.class_weights, splits["train"])
    step_dtype = run_folder.step_dtype_for(out, config.dtype)

    with run_folder.claim(
        out,
        "train",
        training_identity(config, step_dtype, splits, start, conventions) | identity.of_groups(dev),
        inputs=config.data._sources,
        commits=start.commits,
        config=describe(config),
    ) as folder:
        # Hosts may differ in their hardware, and all take the choice that the folder now records.
        step_dtype = run_folder.step_dtype_for(folder, config.dtype)
        # Only one half picks the epoch. The other half has decided nothing, as an exact guarantee needs.
        network = finetuned(config, step_dtype, {**splits, "dev": dev[halves.fit]}, folder, Devices(), conventions)
        source = NetworkSource(str(folder), network)

        calibration = finished_calibration(folder, dev.classes)
        if calibration is None:
            calibration = _fit(source, {**splits, "dev": dev}, settings, split, plugin, folder, config)
            calibration = keep_calibration(folder, calibration)

        outputs = {}
        for split_name in _REPORTED_SPLITS:
            if split_name in splits:
                rows = source.evidence(splits[split_name], calibration.all_features)
                rows.warn_of_truncation()
                outputs[split_name] = score(calibration, rows, out_of_domain=split_name == "ood")
        predictor = Predictor(source.name, calibration, network, folder)
        return report("train", predictor, outputs, folder, seed=config.seed, model_name=config.model)


def default_folder(name: files.PathLike | None, config: Config) -> str:
    """`runs/NAME` for a config as it stands, with a mark of the settings once any is overridden."""
    if name is None:
        return f"runs/train-{_mark(config)}"
    path, argument = locate_config(name)
    if argument is None and _mark(config) == _mark(run_config(name, Config)):
        return f"runs/{path.stem}"
    return f"runs/{path.stem}-{_mark(config)}"


def _mark(config: Config) -> str:
    return digest({key: value for key, value in changed(config).items() if key not in identity.NO_EFFECT})


def _usable_dev(config: Config, splits: Splits, conventions: Conventions) -> tuple[Examples, Settings]:
    """The dev rows that calibrate, and the settings that they can serve."""
    training_rows = trained_on(config, splits["train"], conventions)
    for name, examples in splits.items():
        if name not in ("train", "dev"):
            warn_of_training_rows(examples, are_among(examples, training_rows))

    dev = without_sampled_answers(splits["dev"]) if config.guarantees.asked else splits["dev"]
    seen = are_among(dev, training_rows)
    settings = Settings(calibrator=config._calibrator, guarantees=config.guarantees, seed=config.seed, bins=config.bins)
    if not config.guarantees.asked or not conventions.drops_training_rows:
        warn_of_training_rows(dev, seen)
    elif seen.any() and len(np.unique(dev.groups[~seen])) < 2:
        warn(
            f"{dev.source}: the dev split repeats the training rows, so the calibration cannot be trusted and no rule "
            f"for abstaining is set. Pass other rows with {flag('--data.dev')}.",
            kind="dev_repeats_training_rows",
        )
        settings = dataclasses.replace(settings, guarantees=NO_GUARANTEES)
    else:
        dev = without_training_rows(dev, seen)
    return dev, settings


def _split_dev(dev: Examples, settings: Settings, conventions: Conventions) -> tuple[splitting.Split, splitting.Split]:
    """The split whose fit set picks the epoch, and the split that calibrates."""
    if not settings.guarantees.asked:
        return splitting.no_hold_out(dev), splitting.no_hold_out(dev)
    dev = dataclasses.replace(dev, source=f"{dev.source} (dev)")
    say_what_rows_are_worth(dev)
    halves = splitting.hold_out(dev, settings, fit_share=0.5, stratify=conventions.stratifies_dev)
    if settings.guarantees.exact or not conventions.cross_fits:
        return halves, halves
    return halves, splitting.cross_fit(dev, settings)


def _fit(
    source: NetworkSource,
    splits: Splits,
    settings: Settings,
    split: splitting.Split,
    plugin: Plugin | None,
    folder: epath.Path,
    config: Config,
) -> Calibration:
    dev = source.evidence(splits["dev"])
    trained = None
    if plugin is not None:
        training_set = source.evidence(splits["train"], features=())
        trained = trained_plugin(plugin, settings, dev[split.fit], training_set, folder=folder, logging=config.logging)
    calibration, _ = pipeline.calibrate(dev, settings, split, trained)
    if "ood_dev" not in splits:
        return calibration

    ood_dev = source.evidence(splits["ood_dev"], features=())
    out_of_domain, _ = pipeline.calibrate(
        ood_dev, Settings(calibrator=config._temperature), splitting.no_hold_out(ood_dev.examples)
    )
    return dataclasses.replace(calibration, ood_temperature=out_of_domain.temperature)
