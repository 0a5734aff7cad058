"""`cue-jax explain`: the words behind each row's uncertainty."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from etils import epath

from cue_jax import files
from cue_jax.api.model import ModelLike, open_model, open_predictor
from cue_jax.data.entries import Entry
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows, open_table
from cue_jax.data.table import Table
from cue_jax.data.writing import text_output, write_records
from cue_jax.explanation.explainer import ALPHA, SHORTLIST, MethodName
from cue_jax.explanation.explanations import TEMPLATE_FUNCTIONS, Explanation, Explanations
from cue_jax.prediction.output_files import JSON_SUFFIXES, as_records, check_output, write_on_primary
from cue_jax.rendering import render


class Explained(NamedTuple):
    """A table's explanations, which are computed as `rows` is read."""

    model: str
    table: Table
    rows: Iterator[tuple[Entry, Explanation]]


def explain(
    model: ModelLike,
    data: Rows,
    *,
    out: files.PathLike | None = None,
    method: MethodName = "verified",
    shortlist: int = SHORTLIST,
    alpha: int = ALPHA,
    layer: int | None = None,
    label: str | None = None,
    dtype: str | None = None,
    reading: ReadOptions | None = None,
) -> Explanations | None:
    """Find the words behind each row's uncertainty, for the probabilities that `predict` gives.

    Args:
        model: A run folder, a Hugging Face folder, a hub name or a `Model`.
        data: A file's path, a table in memory, or a list of texts. A row with a blank text is skipped.
        out: A JSON Lines or HTML file. Rows stream into it, in bounded memory.
        method: "verified", "occlusion", "gradient", "ufi" or "attention", which `Model.explain` describes.
        shortlist: How many words "verified" deletes.
        alpha: How many latent dimensions UFI sums.
        layer: UFI reads the token states after this many layers, by default all but the last.
        label: For a multi-label model: the label to explain, by default each row's most doubtful one.
        dtype: As in `load`.
        reading: Settles what `data` leaves open, such as which column holds the text.

    Returns:
        None with `out`. Otherwise a list of one `Explanation` a row.

    Example:
        >>> import cue_jax
        >>> (explanation,) = cue_jax.explain("my-model", ["Cheap but slow"])
        >>> [word.measured for word in explanation.words]
        [True, True, True]
    """
    check_output(out, (*JSON_SUFFIXES, ".html"), data)
    explained = stream(
        model,
        data,
        dtype=dtype,
        reading=reading,
        method=method,
        shortlist=shortlist,
        alpha=alpha,
        layer=layer,
        label=label,
    )
    rows = explained.rows
    if out is None:
        return Explanations((explanation for _, explanation in rows), explained.table.index)
    if files.as_path(out).suffix.lower() == ".html":
        write_on_primary(out, rows, lambda path: _write_page(path, explained, method))
    else:
        write_on_primary(out, rows, lambda path: write_records(path, as_records(rows)))
    return None


def stream(
    model: ModelLike, data: Rows, *, dtype: str | None, reading: ReadOptions | None, **settings: Any
) -> Explained:
    """The rows that `explain` collects or writes, and that the command line prints. `settings` go to `Explainer`."""
    reading = reading or ReadOptions()
    opened = open_model(model, dtype)
    predictor = open_predictor(opened)
    table = open_table(data, reading, labelled=False, classes=predictor.calibration.classes)
    return Explained(predictor.name, table, opened._explainer(**settings).by_row(table, reading))


def _write_page(path: epath.Path, explained: Explained, method: MethodName) -> None:
    rows = enumerate(explanation for _, explanation in explained.rows)
    with text_output(path) as page:
        page.writelines(
            render("explanations.html", model=explained.model, method=method, rows=rows, **TEMPLATE_FUNCTIONS)
        )
