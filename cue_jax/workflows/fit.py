"""`cue-jax fit`: from labelled rows alone to a classifier that abstains.

A bare encoder is first made a zero-shot classifier, which compares a text with the classes' names. The calibration
pipeline then learns the labels, with the curved probe. A fine-tuned encoder may take its place, and gets its own
probe from the rows that did not train it.
"""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.api.model import ModelLike, open_model
from cue_jax.api.results import Results
from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.calibrators.probe import CurvedProbe
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.learning_curve import learning_curve
from cue_jax.calibration.measurement import Outputs
from cue_jax.calibration.model_selection import MIN_ROWS_TO_FIT
from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.data import groups
from cue_jax.data.examples import Examples
from cue_jax.data.labels import as_option
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.data.slices import By, require_slices
from cue_jax.devices.precision import TrainingDtype, outside_steps
from cue_jax.errors import require
from cue_jax.models import cosine_head
from cue_jax.models.language_check import warn_of_unknown_language
from cue_jax.models.links import SIGMOID, SOFTMAX
from cue_jax.models.loading.hub import DEFAULT_ENCODER
from cue_jax.models.network import Network
from cue_jax.notices import keeping_warnings
from cue_jax.prediction.sources import NetworkSource, read_examples, usable_for_calibration
from cue_jax.report import label_review
from cue_jax.runs import identity, run_folder
from cue_jax.runs.stored_results import FitSummary
from cue_jax.spelling import command, flag
from cue_jax.training.trial import OutOfFold, Trial, out_of_fold, try_finetuning
from cue_jax.workflows.reporting import kept_in, report_on_calibration_set

logger = logging.getLogger(__name__)

Finetune = Literal["auto"] | bool

# The fewest distinct fitting rows that "auto" tries fine-tuning on, and the fewest that it can be forced on.
_MIN_ROWS_TO_TRY = 200
_MIN_ROWS_TO_FINETUNE = 40


class _Fitted(NamedTuple):
    """An encoder with its calibration on some of the file's rows."""

    source: NetworkSource
    # Where those rows are in the file.
    positions: np.ndarray
    rows: LabelledEvidence
    split: splitting.Split
    calibration: Calibration
    outputs: Outputs


@keeping_warnings()
def fit(
    data: Rows,
    *,
    out: files.PathLike | None = None,
    model: ModelLike = DEFAULT_ENCODER,
    labels: Any = None,
    finetune: Finetune = "auto",
    multi_label: bool = False,
    max_risk: float | None = 0.05,
    assurance: float = 0.9,
    coverage: float | None = None,
    per_class: bool = False,
    class_risk: str | Mapping[str, float] | None = None,
    unfamiliar: float | Literal["auto"] | None = "auto",
    exact: bool = False,
    by: By = None,
    seed: int = 0,
    dtype: TrainingDtype = "auto",
    reading: ReadOptions | None = None,
) -> Results:
    """Make a classifier from labelled rows alone, choose when it abstains, and report on the result.

    It fits a head on a frozen encoder, and then tries fine-tuning. The rules and the reported figures come from scores
    that left each row out, with any rows that are related to it.

    Args:
        data: Texts or pairs with their labels: a file's path, a table in memory, or a list of texts.
        out: A folder for the classifier and its report. The same call again resumes. Without it, nothing is written.
        model: The encoder to build on: a Hugging Face folder or a hub name. Any head that it has is left out.
        labels: One label a row, for rows in memory that have no label column.
        finetune: "auto" keeps a fine-tuned encoder if it is clearly better. True always keeps it, and False tries none.
        multi_label: Give a row any number of labels, each with a probability of its own.
        max_risk: Abstain so that at most this share of the answers is wrong. With None, never abstain.
        assurance: As in `calibrate`.
        coverage: As in `calibrate`.
        per_class: As in `calibrate`.
        class_risk: As in `calibrate`.
        unfamiliar: As in `calibrate`.
        exact: As in `calibrate`.
        by: As in `evaluate`.
        seed: Fixes the splits, the folds, the order of the rows and the resamples.
        dtype: Of the encoder's matrix products: "auto", "float32" or "bfloat16". "auto" takes bfloat16 for the steps of
            fine-tuning if the hardware multiplies it natively, and float32 for all else.
        reading: Settles what the rows leave open, such as which column holds the label, or names groups.

    Returns:
        The `Results`. Their `model` is ready to predict and to save.

    Example:
        >>> import cue_jax
        >>> cue_jax.fit("labelled.csv", model="my-model", finetune=False).model.labels
        ('negative', 'positive')
    """
    require(finetune in ("auto", True, False), f"{flag('--finetune')} should be auto, True or False, not {finetune!r}.")
    guarantees = Guarantees(
        max_risk=max_risk,
        assurance=assurance,
        coverage=coverage,
        per_class=per_class,
        class_risk=as_option(class_risk),
        unfamiliar=unfamiliar,
        exact=exact,
    )
    settings = Settings(guarantees=guarantees, seed=seed)

    # Read the rows, and refuse what cannot work before anything is written.
    examples = read_examples(data, labels, reading or ReadOptions(), SIGMOID if multi_label else SOFTMAX)
    require_slices(examples, by)
    source = _zero_shot(model, examples, outside_steps(dtype))
    examples = usable_for_calibration(examples, source)
    split = splitting.usual_split(examples, settings, zero_shot=True)
    _require_enough_rows(examples, split, finetune)
    pipeline.check(examples, source.signature(examples), settings, split)
    warn_of_unknown_language(source.network, source.name, examples.texts, examples.source)

    run_identity: identity.Identity = {}
    if out is not None:
        run_identity = identity.of_settings(settings, examples.fingerprint()) | identity.of_groups(examples)
        run_identity |= source.encoder_identity() | {"finetune": finetune}
        run_identity["step_dtype"] = run_folder.step_dtype_for(out, dtype)

    with run_folder.claim_if_given(out, "fit", run_identity, inputs=[data], commits=source.commits) as folder:
        rows = source.evidence(examples)
        rows.warn_of_truncation()
        logger.info("Fitting a head on the frozen encoder.")
        calibration, outputs = pipeline.calibrate(rows, settings, split)
        assert outputs is not None
        frozen = _Fitted(source, np.arange(len(rows)), rows, split, calibration, outputs)
        fitted, summary = _frozen_or_finetuned(frozen, finetune, run_folder.step_dtype_for(folder, dtype), folder)

        if folder is not None:
            fitted.source.keep_in(folder, examples.classes)
        calibration, outputs = kept_in(folder, fitted.calibration, fitted.outputs)
        if folder is not None and label_review.is_wanted(folder):
            # A row that trained the encoder has no fair score.
            probabilities = np.full(rows.evidence.logits.shape, np.nan)
            probabilities[fitted.positions] = label_review.held_out(calibration, fitted.rows, fitted.split, outputs)
            label_review.write_review(folder, examples, probabilities)
        return report_on_calibration_set(
            "fit", fitted.source, fitted.rows, fitted.split, (calibration, outputs), folder, by=by, fit=summary
        )


def _zero_shot(model: ModelLike, examples: Examples, dtype: str) -> NetworkSource:
    require(
        not examples.multiple_choice,
        f"{examples.source} is multiple choice, and {command('fit')} needs classes. Use {command('train')}.",
    )
    given = open_model(model)._predictor
    checkpoint = given.network.checkpoint.as_zero_shot(examples.classes, examples.link)
    return NetworkSource(given.name, cosine_head.at_class_names(Network(checkpoint, dtype)))


def _require_enough_rows(examples: Examples, split: splitting.Split, finetune: Finetune) -> None:
    distinct = groups.count(examples.groups[split.fit])
    needed = _MIN_ROWS_TO_FINETUNE if finetune is True else MIN_ROWS_TO_FIT
    job = "Fine-tuning" if finetune is True else "A classifier"
    require(
        distinct >= needed,
        f"{examples.source} has {distinct} distinct rows to fit on. {job} needs {needed}, and a few hundred to "
        "answer much.",
    )
    classes = len(examples.classes)
    by_class = cosine_head.unrelated_rows(
        examples.labels[split.fit], examples.groups[split.fit], examples.link, classes
    )
    learnable = int((by_class >= cosine_head.MIN_ROWS_IN_MEAN).sum())
    require(
        learnable >= 2,
        f"{examples.source}: only {learnable} of its {classes:,} classes has more than one distinct row to fit on, and "
        f"a classifier needs two. If the labels are in another column, name it with {flag('--label-column')}.",
    )


def _frozen_or_finetuned(
    frozen: _Fitted, finetune: Finetune, step_dtype: str, folder: epath.Path | None
) -> tuple[_Fitted, FitSummary]:
    rows, split, seed = frozen.rows, frozen.split, frozen.calibration.settings.seed
    # An exact split's calibration set must not help to choose.
    if split.folds:
        available, scored = frozen.positions, OutOfFold(rows, split, frozen.outputs.logits[frozen.calibration.method])
    else:
        available, scored = split.fit, out_of_fold(rows[split.fit], seed)
    curve = learning_curve(CurvedProbe(), *scored, seed)

    if not finetune:
        return frozen, FitSummary(finetuning=None, untried="turned_off", learning_curve=curve)
    if finetune == "auto" and groups.count(rows.groups[split.fit]) < _MIN_ROWS_TO_TRY:
        return frozen, FitSummary(finetuning=None, untried="too_few_rows", learning_curve=curve)

    training, held_out = splitting.for_finetuning(rows.examples, split, seed)
    frozen_logits = scored.logits[np.searchsorted(available, held_out)]
    trial = try_finetuning(
        frozen.source,
        rows[training],
        rows[held_out],
        frozen_logits,
        folder,
        seed=seed,
        step_dtype=step_dtype,
        forced=finetune != "auto",
    )
    summary = FitSummary(finetuning=trial.figures, untried=None, learning_curve=curve)
    return _calibrated(trial, frozen, held_out) if trial.figures.kept else frozen, summary


def _calibrated(trial: Trial, frozen: _Fitted, held_out: np.ndarray) -> _Fitted:
    """The fine-tuned encoder, calibrated on the held-out rows. An exact split keeps its calibration set."""
    # The curved probe gains little log loss here, but is much better at finding the errors among the surest rows.
    settings = dataclasses.replace(frozen.calibration.settings, calibrator=CurvedProbe.name)
    if frozen.split.folds:
        positions, rows = held_out, trial.held_out
        split = splitting.cross_fit(rows.examples, settings)
    else:
        assert frozen.split.calibration is not None
        positions = np.union1d(held_out, frozen.split.calibration)
        rows = trial.source.evidence(frozen.rows.examples[positions])
        is_held_out = np.isin(positions, held_out)
        split = splitting.Split(np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out))

    calibration, outputs = pipeline.calibrate(rows, settings, split)
    assert outputs is not None
    return _Fitted(trial.source, positions, rows, split, calibration, outputs)
