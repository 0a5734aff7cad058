"""`cue-jax export`: a folder that `from_pretrained` in transformers loads."""

from cue_jax import files
from cue_jax.errors import require
from cue_jax.prediction.predictor import Location, Predictor


def export(model: files.PathLike, out: files.PathLike) -> None:
    """Write the classifier and its tokenizer to the new folder `out`, with `calibration.json` beside them.

    PyTorch gives the classifier's own logits; cue_jax loads the folder with its calibration.
    """
    folder = files.as_path(out)
    empty = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(empty, f"{out} already exists and is not an empty folder. Pick another --out.")
    location = Location.open(model)
    predictor = Predictor.load(location)
    with files.replacing(folder if files.is_remote(folder) else folder.resolve()) as scratch:
        predictor.save_model(scratch)
        if location.calibration is not None:
            location.calibration.save(scratch)
        if folder.exists():
            folder.resolve().rmdir()
