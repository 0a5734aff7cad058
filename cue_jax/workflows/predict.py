"""`cue-jax predict`: a label, probabilities and the abstain decision for each row, in bounded memory."""

from cue_jax import files
from cue_jax.api.model import ModelLike, open_predictor
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.errors import require
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.prediction.outcomes import summarised
from cue_jax.prediction.output_files import CSV_SUFFIXES, JSON_SUFFIXES, check_output, write_predictions
from cue_jax.prediction.predictions import Prediction, Predictions
from cue_jax.prediction.sources import require_one_source
from cue_jax.prediction.streaming import Predicted, predict_rows
from cue_jax.spelling import flag


def predict(
    model: ModelLike,
    data: Rows = None,
    *,
    out: files.PathLike | None = None,
    logits: Rows = None,
    mc_dropout: MCDropout | None = None,
    seed: int = 0,
    dtype: str | None = None,
    reading: ReadOptions | None = None,
) -> Predictions[Prediction] | None:
    """Give each row a label, calibrated probabilities and the decision to abstain.

    Args:
        model: A run folder, a Hugging Face folder, a hub name or a `Model`.
        data: A file's path, a table in memory, or a list of texts. A row with a blank text is skipped.
        out: A JSON Lines file, or a CSV that keeps the input's columns. Rows stream into it, in bounded memory.
        logits: In place of `data`: saved logits, as a file or an array, to apply the calibration to.
        mc_dropout: Also report passes with dropout on.
        seed: Fixes those passes' masks.
        dtype: As in `load`.
        reading: Settles what `data` leaves open, such as which column holds the text.

    Returns:
        None with `out`. Otherwise a list of one `Prediction` a row, whose `to_frame()` gives a pandas DataFrame.

    Example:
        >>> import cue_jax, pandas
        >>> frame = pandas.DataFrame({"text": ["Works well.", "It broke."]})
        >>> frame = pandas.concat([frame, cue_jax.predict("my-model", frame).to_frame()], axis="columns")
        >>> frame.columns[:4].tolist()
        ['text', 'predicted_label', 'confidence', 'abstain']
    """
    check_output(out, JSON_SUFFIXES + CSV_SUFFIXES, data if logits is None else logits)
    predicted = stream(model, data, logits=logits, mc_dropout=mc_dropout, seed=seed, dtype=dtype, reading=reading)
    if out is None:
        return predicted.collected()
    write_predictions(out, predicted)
    return None


def stream(
    model: ModelLike,
    data: Rows,
    *,
    logits: Rows,
    mc_dropout: MCDropout | None,
    seed: int,
    dtype: str | None,
    reading: ReadOptions | None,
) -> Predicted:
    """What `predict` collects or writes, and what the command line prints as it comes."""
    require_one_source(model, data, logits)
    require(seed >= 0, f"{flag('--seed')} must not be negative.")
    predictor = open_predictor(model, dtype)
    predicted = predict_rows(predictor, data, logits, reading or ReadOptions(), mc_dropout, seed)
    return predicted._replace(rows=summarised(predicted.rows, predictor.calibration, predicted.table.name))
