"""`cue-jax train`, whose options are the fields of whichever config it is given."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated

import tyro

from cue_jax.cli.arguments import parse
from cue_jax.cli.process import start, tune_process
from cue_jax.devices.hosts import Cluster
from cue_jax.errors import require, suggestion
from cue_jax.methods.catalogue import OBJECTIVES, PLUGINS
from cue_jax.training.config import Config, run_config


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choices:
    """What to run, and where."""

    config: str
    """A Python file that defines get_config(), or a shipped config: quickstart, snli_cme, cola_cue, …
    NAME:roberta passes an argument to get_config."""
    out: str | None = None
    """The run's folder. The same command again resumes it. Default: under runs/."""
    objective: str | None = None
    """Replace the config's objective: cross_entropy, cme, confidence_hinge, manifold_mixup or saliency_mixup."""
    plugin: str | None = None
    """Replace the config's plug-in: cue, cue_released, bayesian or none."""
    calibrator: str | None = None
    """Replace the config's calibrator: auto, temperature, matrix, probe, curved, plugin or a plug-in's name.
    Only temperature is sure to change no label."""


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Fine-tune a classifier, calibrate it and evaluate it. Options override the config's fields."""

    choices: Annotated[Choices, tyro.conf.OmitArgPrefixes]
    settings: Annotated[Config, tyro.conf.arg(name="")]
    hosts: Annotated[Cluster, tyro.conf.OmitArgPrefixes]


def run(arguments: Sequence[str]) -> None:
    chosen = _read_choices(arguments)
    wants_help = "-h" in arguments or "--help" in arguments
    require(chosen.config or wants_help, "`train` needs --config: a Python file, or a shipped name such as quickstart.")
    # A config file may compute with JAX.
    tune_process()
    config = run_config(chosen.config, Config) if chosen.config else Config()
    config = _with_method(config, "objective", chosen.objective, OBJECTIVES)
    config = _with_method(config, "plugin", chosen.plugin, {**PLUGINS, "none": type(None)})
    if chosen.calibrator is not None:
        config = dataclasses.replace(config, calibrator=chosen.calibrator)

    parsed = parse(
        Arguments,
        default=Arguments(Choices(config=chosen.config or tyro.MISSING), config, Cluster()),
        args=arguments,
        prog="cue-jax train",
        config=(tyro.conf.AvoidSubcommands,),
    )
    # tyro makes a calibrator's name a positional argument, which would swallow a stray word.
    stray = parsed.settings.calibrator
    require(not isinstance(stray, str) or stray == config.calibrator, f"{stray!r} belongs to no option of `train`.")
    shows = start(parsed.hosts)

    from cue_jax.cli.display import show_results
    from cue_jax.workflows.train import default_folder, train

    results = train(parsed.settings, parsed.choices.out or default_folder(chosen.config, parsed.settings))
    if shows:
        show_results(results)


def _read_choices(arguments: Sequence[str]) -> argparse.Namespace:
    """The options that decide which other options there are, and so have to be read first."""
    parser = argparse.ArgumentParser("cue-jax train", add_help=False, allow_abbrev=False)
    for name in ("config", "objective", "plugin", "calibrator"):
        parser.add_argument(f"--{name}")
    chosen, _ = parser.parse_known_args(arguments)
    return chosen


def _with_method(config: Config, field: str, name: str | None, kinds: Mapping[str, type]) -> Config:
    """The config with the named objective or plug-in. If it has that kind already, its settings are kept."""
    if name is None:
        return config
    key = name.lower().replace("-", "_")
    require(key in kinds, f"There is no {field} {name!r}. {suggestion(key, kinds)}")
    if type(getattr(config, field)) is kinds[key]:
        return config
    return dataclasses.replace(config, **{field: kinds[key]()})
