"""`cue-jax export`: a folder that `from_pretrained` in transformers loads."""

import logging

from cue_jax import files
from cue_jax.calibration.state import RAW, TEMPERATURE
from cue_jax.exporters.folder import require_new_folder, write_folder
from cue_jax.model import ModelLike, open_predictor
from cue_jax.notices import warn

logger = logging.getLogger(__name__)


def export(model: ModelLike, out: files.PathLike) -> None:
    """Write the classifier and its tokenizer as a Hugging Face folder, with the calibration beside them.

    cue_jax loads the folder with its calibration. transformers gives only the classifier's own logits, and the
    folder's README says what that leaves out.

    Args:
        model: A run folder, a Hugging Face folder, a hub name or a `Model`.
        out: A folder that is new or empty.

    Example:
        >>> import cue_jax, pathlib
        >>> cue_jax.export("my-model", "exported")
        >>> pathlib.Path("exported/model.safetensors").exists()
        True
    """
    require_new_folder(out)
    predictor = open_predictor(model)
    predictor.network.load()
    write_folder(predictor, out)
    if (method := predictor.calibration.method) == TEMPERATURE:
        logger.info(
            "transformers will give uncalibrated scores. The folder's README.md has the lines that calibrate them."
        )
    elif method != RAW:
        warn(
            f"Only cue_jax applies the calibrator {method!r} and its rules: transformers will give uncalibrated "
            "scores, and may give other labels. For a calibration that PyTorch can apply, calibrate with "
            f"--calibrator temperature{' and --unfamiliar None' * predictor.calibration.has_gate}."
        )
