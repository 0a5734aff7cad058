"""`cue-jax explain --faithfulness`: the test of whether a method's words are the ones behind the doubt."""

import numpy as np

from cue_jax import files
from cue_jax.api.model import ModelLike, open_model, open_predictor
from cue_jax.api.ufi_plugin import can_have_plugin
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows, open_table
from cue_jax.errors import require
from cue_jax.explanation.explainer import ALPHA, SHORTLIST, Explainer, MethodName
from cue_jax.explanation.faithfulness import Faithfulness, compare_methods
from cue_jax.models.links import require_one_label
from cue_jax.prediction.output_files import check_output, write_json_output
from cue_jax.prediction.streaming import surveyed
from cue_jax.records import Json
from cue_jax.runs.run_folder import with_format
from cue_jax.spelling import flag

# The tests pick their rows from a sample of this many.
_POOL_ROWS = 5000


def faithfulness(
    model: ModelLike,
    data: Rows,
    *,
    out: files.PathLike | None = None,
    rows: int = 200,
    shortlist: int = SHORTLIST,
    alpha: int = ALPHA,
    layer: int | None = None,
    seed: int = 0,
    dtype: str | None = None,
    reading: ReadOptions | None = None,
) -> Json:
    """Test every explanation method that the model supports against random words. No labels are needed.

    One test deletes each method's top words from the least sure rows and measures the fall in
    entropy. The other plants a word of another class in rows that the model was sure of, and counts
    how often the method finds it.

    Args:
        model: A run folder, a Hugging Face folder, a hub name or a `Model`.
        data: A file's path, a table in memory, or a list of texts.
        out: A JSON file for the result.
        rows: How many rows each test uses.
        shortlist: How many words "verified" deletes.
        alpha: How many latent dimensions UFI sums.
        layer: UFI reads the token states after this many layers, by default all but the last.
        seed: Fixes the sample of rows, the planted words and the resamples.
        dtype: As in `load`.
        reading: Settles what `data` leaves open, such as which column holds the text.

    Returns:
        Under "methods", each method's figures in both tests, with 95% intervals.

    Example:
        >>> import cue_jax
        >>> list(cue_jax.faithfulness("my-model", "labelled.csv", rows=5)["methods"])
        ['verified', 'occlusion', 'gradient', 'attention', 'random']
    """
    measured = run_tests(
        model,
        data,
        out=out,
        rows=rows,
        shortlist=shortlist,
        alpha=alpha,
        layer=layer,
        seed=seed,
        dtype=dtype,
        reading=reading or ReadOptions(),
    )
    return with_format(measured.to_json())


def run_tests(
    model: ModelLike,
    data: Rows,
    *,
    out: files.PathLike | None,
    rows: int,
    shortlist: int,
    alpha: int,
    layer: int | None,
    seed: int,
    dtype: str | None,
    reading: ReadOptions,
) -> Faithfulness:
    """The typed result that `faithfulness` returns as JSON, and that the command line prints."""
    require(rows > 0 and seed >= 0, f"{flag('--rows')} must be above 0, and {flag('--seed')} must not be negative.")
    check_output(out, (".json",), data)
    opened = open_model(model, dtype)
    predictor = open_predictor(opened)
    require_one_label(predictor.calibration.link, "The test of faithfulness")

    table = open_table(data, reading, labelled=False, classes=predictor.calibration.classes)
    _, entries = surveyed(table, reading)
    examples = [entry.texts for entry in entries if entry.problem is None]
    require(examples, f"{table.name} has no row with a text.")
    sample = np.random.default_rng(seed).permutation(len(examples))[: max(_POOL_ROWS, 2 * rows)]
    pool = [examples[row] for row in np.sort(sample)]

    methods: list[MethodName] = ["verified", "occlusion", "gradient", "attention"]
    explainers: dict[str, Explainer] = {name: Explainer(predictor, name, shortlist, alpha) for name in methods}
    if can_have_plugin(predictor, opened._reported):
        explainers["ufi"] = opened._explainer("ufi", shortlist=shortlist, alpha=alpha, layer=layer)
    measured = compare_methods(explainers, pool, rows, seed)
    write_json_output(out, with_format(measured.to_json()))
    return measured
