"""`cue-jax export`: one ONNX graph with the calibration inside, or a Hugging Face folder."""

import logging
from typing import Literal

from cue_jax import files
from cue_jax.api.model import ModelLike, open_predictor
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.calibration.fitted import Calibration
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.errors import require
from cue_jax.exporters.huggingface import write_folder
from cue_jax.notices import warn
from cue_jax.runs import guard
from cue_jax.spelling import flag

logger = logging.getLogger(__name__)


def export(
    model: ModelLike,
    out: files.PathLike,
    *,
    format: Literal["onnx", "huggingface"] = "onnx",
    int8: bool = False,
    data: Rows = None,
    reading: ReadOptions | None = None,
) -> None:
    """Write a model for use elsewhere, with a README that gives its figures, its guarantees and code that runs it.

    Args:
        model: A run folder, a Hugging Face folder, a hub name or a `Model`.
        out: A folder that is new or empty.
        format: "onnx" is one graph that calibrates and abstains in ONNX Runtime. "huggingface" is a folder that
            cue_jax loads with its calibration, and transformers without it.
        int8: Quantise the ONNX graph, and fit the calibration and its rules again on the quantised outputs.
        data: Labelled rows for that fit, and to check the graph on. The default is the rows that the run saved.
        reading: Settles what `data` leaves open, such as which column holds the label.

    Example:
        >>> import cue_jax, pathlib
        >>> cue_jax.export("my-model", "exported")
        >>> pathlib.Path("exported/model.onnx").exists()
        True
    """
    require(format in ("huggingface", "onnx"), f"{flag('--format')} should be onnx or huggingface, not {format!r}.")
    guard.require_empty(files.as_path(out))
    if format == "onnx":
        from cue_jax.workflows.onnx_export import export_onnx

        export_onnx(model, out, data, reading or ReadOptions(), int8=int8)
        return
    require(not int8 and data is None, f"{flag('--int8')} and {flag('--data')} need {flag('--format', 'onnx')}.")
    predictor = open_predictor(model)
    predictor.network.load()
    write_folder(predictor, out)
    logger.info(f"Wrote the model and its README.md to {out}.")
    if files.as_path(out).suffix == ".onnx":
        warn(
            f"{out} is a Hugging Face folder, despite its name. For an ONNX graph, pass {flag('--format', 'onnx')}.",
            kind="folder_named_like_graph",
        )
    if predictor.network.checkpoint.has_cosine_head:
        warn(
            f"Only cue_jax runs the head in this folder: transformers loads the encoder alone. "
            f"{flag('--format', 'onnx')} has the whole classifier.",
            kind="head_needs_cue_jax",
        )
    else:
        _say_what_transformers_gives(predictor.calibration)


def _say_what_transformers_gives(calibration: Calibration) -> None:
    if calibration.method == Temperature.name:
        logger.info(
            "transformers will give uncalibrated scores. The folder's README.md has the lines that calibrate them."
        )
    elif calibration.method != RAW:
        options = flag("--calibrator", "temperature")
        if calibration.rejects_ood:
            options += f" and {flag('--unfamiliar', None)}"
        warn(
            f"Only cue_jax applies the calibrator {calibration.method!r} and its rules in this folder: transformers "
            f"will give uncalibrated scores, and may give other labels. {flag('--format', 'onnx')} has them inside. "
            f"For a calibration that PyTorch can apply, calibrate with {options}.",
            kind="calibrator_needs_cue_jax",
            method=calibration.method,
        )
