"""Reads the command line's arguments, and holds those of every command but `train`. Their docstrings are `--help`."""

import contextlib
import dataclasses
import io
import sys
from typing import Annotated, Any, Literal, TypeVar

import tyro

from cue_jax.calibration.settings import Guarantees
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.table import Row, Table
from cue_jax.devices.hosts import Cluster
from cue_jax.devices.precision import Dtype, TrainingDtype
from cue_jax.errors import InputError, require
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.models.loading.hub import DEFAULT_ENCODER

# Left out, it is None; typed, even "None" is text.
Text = Annotated[str | None, tyro.conf.DisallowNone]

_options = dataclasses.dataclass(frozen=True, kw_only=True)


@_options
class Running:
    """How the model runs."""

    dtype: Annotated[Dtype | None, tyro.conf.DisallowNone] = None
    """Of the encoder's matrix products. By default it is the one that the model was calibrated in, or else float32."""
    seed: int = 0
    """Fixes whatever is random: splits, resamples and masks."""


@_options
class Fitting:
    """How the model trains and runs."""

    dtype: TrainingDtype = "auto"
    """Of the encoder's matrix products. auto takes bfloat16 for the steps of fine-tuning if the hardware multiplies
    it natively, and float32 for all else."""
    seed: int = 0
    """Fixes whatever is random: splits, resamples and masks."""


@_options
class Slicing:
    """Figures for parts of the rows."""

    by: Annotated[tuple[str, ...], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="COLUMN")] = ()
    """Also give the figures for each value of this column, such as a channel. The flag may be repeated.
    A column of dates is cut into periods, which COLUMN:day, COLUMN:week or COLUMN:month chooses."""


@_options
class Dropout:
    """MC dropout, reported beside the usual prediction."""

    mc_dropout: Annotated[int | None, tyro.conf.arg(metavar="PASSES")] = None
    """Also average this many passes with dropout on, such as 20."""
    mc_dropout_head_only: bool = False
    """Drop only in the head, so that the encoder runs once."""

    @property
    def settings(self) -> MCDropout | None:
        require(
            self.mc_dropout is not None or not self.mc_dropout_head_only,
            "--mc-dropout-head-only needs --mc-dropout PASSES.",
        )
        if self.mc_dropout is None:
            return None
        return MCDropout(passes=self.mc_dropout, head_only=self.mc_dropout_head_only)


@_options
class Typed:
    """One row, in place of --data."""

    text: Text = None
    """The text."""
    text_pair: Text = None
    """A second text, for a model of pairs."""
    choices: tuple[str, ...] = ()
    """The choices, for a multiple-choice model."""

    def table(self) -> Table | None:
        require(
            self.text is not None or (self.text_pair is None and not self.choices),
            "--text-pair and --choices need --text.",
        )
        require(self.text_pair is None or not self.choices, "Give --text-pair or --choices, not both.")
        require(len(self.choices) != 1, "--choices needs two or more.")
        if self.text is None:
            return None
        cells = {"text": self.text}
        if self.text_pair is not None:
            cells["text_pair"] = self.text_pair
        cells |= {f"choice{index}": choice for index, choice in enumerate(self.choices)}
        require(all(cell.strip() for cell in cells.values()), "--text, --text-pair and --choices must not be empty.")
        return Table("--text", list(cells), lambda: iter([Row(1, list(cells.values()))]))


@_options
class Fit:
    """Make a classifier from labelled rows alone, choose when it abstains, and report on held-out scores."""

    data: str
    """Labelled rows: CSV, TSV, JSON, JSON Lines, xlsx or Parquet."""
    out: str
    """The folder for the classifier and its report. The same command again resumes."""
    model: str = DEFAULT_ENCODER
    """The encoder to build on: a Hugging Face folder or a hub name (NAME or NAME@REVISION)."""
    finetune: Literal["auto", True, False] = "auto"
    """auto also tries fine-tuning the encoder, and keeps that if it is clearly better. False is much quicker."""
    multi_label: bool = False
    """Give a row any number of labels, each with a probability of its own."""
    guarantees: Guarantees
    slicing: Slicing
    reading: ReadOptions
    running: Fitting
    hosts: Cluster


@_options
class Calibrate:
    """Calibrate a trained classifier, choose when it abstains, and report on held-out scores."""

    model: Text = None
    """A fine-tuned classifier: a run folder, a Hugging Face folder or a hub name (NAME or NAME@REVISION)."""
    data: Text = None
    """Labelled rows that the model was not trained on: CSV, TSV, JSON, JSON Lines, xlsx or Parquet.
    Without them, a run folder gets new rules from the rows that it kept."""
    logits: Text = None
    """In place of --model and --data: any model's logits and labels, as JSON Lines or .npz."""
    out: str
    """The folder for the calibrated model and its report."""
    calibrator: Literal["auto", "temperature", "matrix", "probe", "curved", "cue"] = "auto"
    """auto takes the simplest that no other clearly beats. Only temperature is sure to change no label."""
    multi_label: bool = False
    """The --logits are of independent labels. A model's own config says this."""
    guarantees: Guarantees
    slicing: Slicing
    reading: ReadOptions
    running: Running
    hosts: Cluster


@_options
class Evaluate:
    """Measure a model on rows that did not fit it, and audit its limit on risk. Exits with 3 if that is broken."""

    model: Text = None
    """A run folder, a Hugging Face folder or a hub name (NAME or NAME@REVISION)."""
    data: Text = None
    """Labelled rows. Default: the run's own test splits."""
    logits: Text = None
    """In place of --data: any model's logits and labels, as JSON Lines or .npz."""
    out: Text = None
    """A folder for metrics.json, report.html and label_review.csv, which ranks the likely wrong labels."""
    multi_label: bool = False
    """The --logits are of independent labels. A model's own config says this."""
    slicing: Slicing
    dropout: Dropout
    reading: ReadOptions
    running: Running
    hosts: Cluster


@_options
class Predict:
    """Give each row a label, calibrated probabilities and an abstain decision."""

    model: str
    """A run folder, a Hugging Face folder or a hub name (NAME or NAME@REVISION)."""
    data: Text = None
    """CSV, TSV, JSON, JSON Lines, xlsx, Parquet, or plain text with a row a line."""
    logits: Text = None
    """In place of --data: saved logits, to apply the run's calibration and rules to."""
    out: Text = None
    """A .jsonl or .csv file, or - for JSON Lines on standard output. Default: print for reading."""
    typed: Typed
    dropout: Dropout
    reading: ReadOptions
    running: Running
    hosts: Cluster


@_options
class Explain:
    """Find the words behind each row's uncertainty."""

    model: str
    """A run folder, a Hugging Face folder or a hub name (NAME or NAME@REVISION)."""
    data: Text = None
    """CSV, TSV, JSON, JSON Lines, xlsx, Parquet, or plain text with a row a line."""
    out: Text = None
    """A .jsonl or .html file, or - for JSON Lines on standard output. Default: print for reading."""
    method: Literal["verified", "occlusion", "gradient", "ufi", "attention"] = "verified"
    """verified deletes a shortlist of words and occlusion every word; gradient and ufi only estimate.
    attention is CME's attribution of the prediction to each word."""
    shortlist: int = 10
    """How many words verified deletes."""
    alpha: int = 10
    """How many latent dimensions UFI sums."""
    layer: int | None = None
    """Whose token states UFI reads, from 0 for the embeddings. None: those that the last layer reads."""
    label: Text = None
    """For a multi-label model: the label to explain. Default: each row's label in most doubt."""
    faithfulness: bool = False
    """Test every method on this model and data instead of explaining. --out then takes a .json file."""
    rows: int = 200
    """How many rows each faithfulness test uses."""
    typed: Typed
    reading: ReadOptions
    running: Running
    hosts: Cluster


@_options
class Monitor:
    """Check whether unlabelled rows have shifted from the calibration rows. Exits with 3 if so."""

    model: str
    """A run folder, or an export of one."""
    data: Text = None
    """CSV, TSV, JSON, JSON Lines, xlsx, Parquet, or plain text with a row a line."""
    logits: Text = None
    """In place of --data: saved logits, which have no novelty and so show fewer shifts."""
    out: Text = None
    """A folder for monitor.json, report.html and to_label.csv, a random sample of the rows."""
    sample: int = 200
    """How many rows to_label.csv holds at most."""
    slicing: Slicing
    reading: ReadOptions
    running: Running
    hosts: Cluster


@_options
class Sweep:
    """Compare methods over seeds, and write tables and figures. The same command again does what is left."""

    config: str
    """A Python file whose get_config() returns a Sweep, or a shipped one: sweep_cue, sweep_cue_ablations, sweep_cme."""
    out: str
    """The sweep's folder."""
    dry_run: bool = False
    """List the work, and do none of it."""
    worker: int | None = None
    """With --workers: this process's number, from 0. It runs only its own share of the cells."""
    workers: int = 1
    """How many processes share the sweep and its folder. The last one to finish writes the tables."""
    dtype: Annotated[TrainingDtype | None, tyro.conf.DisallowNone] = None
    """Of the encoder's matrix products, in place of each setting's own."""
    hosts: Cluster


@_options
class Compare:
    """Put two models side by side on the same rows, and say whether to switch from the first to the second."""

    first: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FIRST")]
    """The model in use: a run folder, a Hugging Face folder, a hub name or a sweep's cell."""
    second: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="SECOND")]
    """Another. Differences are this one's figure less the first's."""
    data: Text = None
    """Fresh rows. Without labels, it lists those whose decision changes. Default: the test rows that two runs share."""
    logits: Text = None
    """In place of --data: saved logits, with any labels."""
    second_logits: Text = None
    """The second model's logits for the same rows, if they are not the first's."""
    out: Text = None
    """A folder for compare.json, report.html and parted_rows.csv."""
    raw: bool = False
    """Compare the models as they were trained, without their calibrators and rules."""
    seed: int = 0
    """Fixes the resamples behind the intervals."""
    slicing: Slicing
    reading: ReadOptions


@_options
class Doctor:
    """Check that this machine trains correctly, and measure its speed. Exits with 1 if a check fails."""

    out: Text = None
    """Test saving and resuming in this folder or bucket, then remove the files. Default: a temporary folder."""
    json: Text = None
    """A .json file for the findings, or - for standard output."""
    hosts: Cluster


@_options
class Export:
    """Write a model for use elsewhere: one ONNX graph with the calibration inside, or a Hugging Face folder."""

    model: str
    """A run folder, a Hugging Face folder or a hub name."""
    out: str
    """A new folder."""
    format: Literal["onnx", "huggingface"] = "onnx"
    """The first calibrates and abstains in ONNX Runtime. transformers loads the second without its calibration."""
    int8: bool = False
    """Quantise the ONNX graph, and fit the calibration and its rules again on the quantised outputs."""
    data: Text = None
    """Labelled rows for that fit, and to check the graph on. Default: the rows that the run saved."""
    reading: ReadOptions


Arguments = TypeVar("Arguments")


def parse(kind: type[Arguments], **options: Any) -> Arguments:
    """Call `tyro.cli`, but let settings that refuse a value raise their own error, as they do in Python.

    tyro takes any ValueError for a fault of parsing: it wraps the message in a box, and exits.
    """
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            parsed = tyro.cli(kind, **options)
    except SystemExit as ending:
        if refusal := _refusal_behind(ending):
            raise refusal from None
        sys.stderr.write(complaint.getvalue())
        raise
    sys.stderr.write(complaint.getvalue())
    return parsed


def _refusal_behind(error: BaseException | None) -> InputError | None:
    while error is not None and not isinstance(error, InputError):
        error = error.__context__
    return error
