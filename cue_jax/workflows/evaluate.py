"""`cue-jax evaluate`: measures a model, or saved logits, on labelled rows. It fits nothing."""

import dataclasses
import os
from typing import Any, NamedTuple

from cue_jax import files
from cue_jax.api.model import ModelLike, open_predictor
from cue_jax.api.results import Results
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.measurement import Outputs, decided_again, score
from cue_jax.data import review_files
from cue_jax.data.examples import Examples
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.data.slices import By, require_slices
from cue_jax.errors import require
from cue_jax.methods.mc_dropout import MCDropout, dropout_passes, mean_logits
from cue_jax.metrics.label_order import warn_of_label_order
from cue_jax.models.network import Network
from cue_jax.notices import keeping_warnings, warn
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import (
    LogitsSource,
    NetworkSource,
    Source,
    fresh_rows,
    link_for,
    only_one_class,
    read_labelled,
)
from cue_jax.report import label_review
from cue_jax.runs import identity, run_folder
from cue_jax.runs.stored_calibration import calibration_json
from cue_jax.runs.stored_model import require_same_model
from cue_jax.runs.stored_results import read_outputs, read_splits
from cue_jax.spelling import flag
from cue_jax.workflows.reporting import report


class _Split(NamedTuple):
    examples: Examples
    source: Source
    # A cross-fitted run's own scores. Its final fit saw these rows, so they cannot be scored again.
    out_of_fold: Outputs | None = None


@keeping_warnings()
def evaluate(
    model: ModelLike | None = None,
    data: Rows = None,
    *,
    out: files.PathLike | None = None,
    logits: Rows = None,
    labels: Any = None,
    multi_label: bool = False,
    mc_dropout: MCDropout | None = None,
    by: By = None,
    seed: int = 0,
    dtype: str | None = None,
    reading: ReadOptions | None = None,
) -> Results:
    """Measure accuracy and calibration on labelled rows, and audit the model's limit on risk. Nothing is fitted.

    The audit says "holds", "broken" or "inconclusive", and may be repeated as labels are added.
    Rows that fitted the model or its calibration, and their near-copies, are left out and counted.

    Args:
        model: A run folder, a Hugging Face folder, a hub name or a `Model`.
        data: A file's path, a table in memory, or a list of texts. By default, the test rows that a run holds.
        out: A folder for `metrics.json`, `report.html` and `label_review.csv`, which ranks the likely wrong labels.
        logits: In place of `data`: saved logits, as a file or an array. With a model, its calibration is applied.
        labels: One label a row, for rows in memory that have no label column.
        multi_label: With `logits` alone: each stands for an independent label. A model's own config says this.
        mc_dropout: Also measure the mean of passes with dropout on.
        by: Also give the figures for each value of this column, or of each of a list. A column of dates is cut into
            periods, which an ending such as ":week" chooses.
        seed: Fixes the resamples behind the intervals, and the dropout masks.
        dtype: As in `load`.
        reading: Settles what the rows leave open, such as which column holds the label.

    Returns:
        The `Results`, with the figures in `metrics`, and the audit in `metrics["splits"]["test"]["audit"]`.

    Example:
        >>> import cue_jax
        >>> results = cue_jax.evaluate(logits=[[2.0, 0.0], [1.0, 0.0]], labels=[0, 1])
        >>> results.metrics["splits"]["test"]["methods"]["raw"]["accuracy"]
        0.5
    """
    require(seed >= 0, f"{flag('--seed')} must not be negative.")
    predictor = None if model is None else open_predictor(model, dtype)
    if predictor is not None and data is None and logits is None and labels is None:
        link_for(predictor, multi_label)
        splits, not_held_out = _saved_splits(predictor)
        data_identity = splits["test"].examples.fingerprint()
    else:
        examples, source = read_labelled(
            predictor, data, logits, labels, reading or ReadOptions(), multi_label=multi_label
        )
        data_identity = examples.fingerprint()
        if predictor is not None:
            examples = fresh_rows(examples, source, predictor)
        if problem := only_one_class(examples):
            warn(problem, kind="only_one_class")
        splits, not_held_out = {"test": _Split(examples, source)}, []

    examples, source, _ = splits["test"]
    require_slices(examples, by)
    require(source.network or mc_dropout is None, "MC dropout runs the model, so it cannot be used on saved logits.")
    if predictor is None:
        predictor = Predictor(source.name, Calibration(classes=examples.classes, link=examples.link))
    # The rows may give names to classes that the model only numbers.
    calibration = dataclasses.replace(predictor.calibration, classes=examples.classes)
    predictor = predictor.with_calibration(calibration)

    sample = review_files.sample_fingerprint(examples.table)
    run_identity: identity.Identity = {}
    destination = out
    if out is not None:
        run_identity = {
            "data": data_identity,
            **identity.of_groups(examples),
            **source.identity(run_folder.conventions_of(out)),
            "calibration": identity.of_calibration(calibration_json(calibration)),
            "mc_dropout": identity.describe(mc_dropout),
            "seed": seed,
        }
        if sample is not None:
            # Its labels grow, and each look at it takes the place of the one before. Its hash covers any logits.
            run_identity["data"] = sample
            del run_identity["groups"]
            if source.network is None:
                del run_identity["weights"]
        if run_folder.holds_earlier_result(out, "evaluate", run_identity):
            destination = None

    with run_folder.claim_if_given(
        destination, "evaluate", run_identity, inputs=[data, logits], commits=source.commits
    ) as folder:
        outputs = {name: _score(calibration, name, split, mc_dropout, seed) for name, split in splits.items()}
        if not calibration.zero_shot:
            warn_of_label_order(examples, outputs["test"].logits[RAW])
        if folder is not None and (sample or label_review.is_wanted(folder)):
            probabilities = label_review.unswayed(calibration, outputs["test"], source.trained_on)
            label_review.write_review(folder, examples, probabilities)
        results = report("evaluate", predictor, outputs, folder, seed=seed, not_held_out=not_held_out, by=by)
    return results if out is None else dataclasses.replace(results, folder=os.fspath(files.as_path(out)))


def earlier_results(run: files.PathLike, network: Network | None, seed: int, by: By) -> Results:
    """The results of a run that an earlier release finished, measured again on its own rows. Nothing is written."""
    require(
        not by, f"{run} is left as an earlier release finished it, so {flag('--by')} needs another {flag('--out')}."
    )
    # Its identity has only samples of the weights.
    if network is not None:
        require_same_model(network, files.as_path(run))
    return dataclasses.replace(evaluate(run, seed=seed), folder=os.fspath(files.as_path(run)))


def _saved_splits(predictor: Predictor) -> tuple[dict[str, _Split], list[str]]:
    """The rows that a run reported on, and the rules that they set."""
    require(
        predictor.run,
        f"{predictor.name} is not a run folder, so it has no test rows of its own. Pass {flag('--data')} FILE.",
    )
    assert predictor.run is not None
    saved = read_splits(predictor.run, predictor.calibration.link)
    splits = {}
    for name, examples in saved.examples.items():
        if predictor.optional_network is None:
            splits[name] = _Split(examples, LogitsSource(examples.rows, saved.raw_logits[name]))
        else:
            splits[name] = _Split(examples, NetworkSource.of(predictor))
    calibration = predictor.calibration
    if calibration.cross_fitted and "report" in calibration.row_counts:
        outputs = read_outputs(predictor.run, [RAW, *calibration.calibrators], calibration.link)
        splits["test"] = splits["test"]._replace(out_of_fold=outputs["test"])
    return splits, saved.not_held_out


def _score(calibration: Calibration, name: str, split: _Split, mc_dropout: MCDropout | None, seed: int) -> Outputs:
    rows = split.source.evidence(split.examples, calibration.all_features)
    rows.warn_of_truncation()
    if split.out_of_fold is None:
        outputs = score(calibration, rows, out_of_domain=name == "ood")
    else:
        outputs = decided_again(calibration, split.out_of_fold)
    network = split.source.network
    if mc_dropout is None or network is None:
        return outputs
    passes = dropout_passes(network, network.tokenizer(split.examples.texts), rows.evidence, mc_dropout, seed)
    return dataclasses.replace(outputs, logits={**outputs.logits, "mc_dropout": mean_logits(passes)})
