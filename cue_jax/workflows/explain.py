"""`cue-jax explain`: the words behind each row's uncertainty, and the test of such answers."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from cue_jax import files
from cue_jax.data.examples import Entry
from cue_jax.data.options import ReadOptions
from cue_jax.data.reading import open_table
from cue_jax.data.table import Table
from cue_jax.data.writing import text_output, write_records
from cue_jax.devices import hosts
from cue_jax.errors import require
from cue_jax.explanation.display import HELPERS
from cue_jax.explanation.explainer import ALPHA, SHORTLIST, Explainer, MethodName
from cue_jax.explanation.faithfulness import measure_faithfulness
from cue_jax.explanation.results import Explanation
from cue_jax.prediction import inputs
from cue_jax.prediction.predictor import Location, Predictor
from cue_jax.rendering import render
from cue_jax.runs.run_folder import FORMAT
from cue_jax.workflows.predict import JSON_SUFFIXES, as_records, by_row, write_on_primary

Explained = Iterator[tuple[Entry, Explanation | None]]

_ROWS_A_CHUNK = 256
# The rows that the faithfulness tests pick their least sure ones from.
_POOL = 5000


def explain(
    model: files.PathLike,
    data: files.PathLike,
    *,
    out: files.PathLike,
    method: MethodName = "verified",
    shortlist: int = SHORTLIST,
    alpha: int = ALPHA,
    layer: int | None = None,
    dtype: str = "float32",
    reading: ReadOptions | None = None,
) -> None:
    """Explain each row of `data` in `out`, which is JSON Lines or HTML. `Model.explain` describes the methods."""
    check_output(out, data)
    rows = explanations(
        model, data, dtype, reading or ReadOptions(), method=method, shortlist=shortlist, alpha=alpha, layer=layer
    )
    write_explanations(out, rows, model, method)


def check_output(out: files.PathLike, source: files.PathLike | None) -> None:
    inputs.output_path(out, (*JSON_SUFFIXES, ".html"), source)


def explanations(
    model: files.PathLike, data: files.PathLike | Table, dtype: str, reading: ReadOptions, **settings: Any
) -> Explained:
    location = Location.open(model)
    table = data if isinstance(data, Table) else open_table(data, reading, labelled=False)
    predictor = Predictor.load(location, dtype=dtype)
    return by_row(location, predictor, table, reading, _ROWS_A_CHUNK, Explainer(predictor, **settings))


def write_explanations(out: files.PathLike, rows: Explained, model: files.PathLike, method: str) -> None:
    path = files.as_path(out)

    def write() -> None:
        if path.suffix.lower() != ".html":
            write_records(
                path,
                (
                    {"entropy": None, "words": []} | record if "skipped" in record else record
                    for record in as_records(rows)
                ),
            )
            return
        numbered = ((number, result or entry.problem) for number, (entry, result) in enumerate(rows))
        with text_output(path) as stream:
            stream.writelines(
                render("explanations.html", model=os.fspath(model), method=method, rows=numbered, **HELPERS)
            )

    write_on_primary(rows, write)


def faithfulness(
    model: files.PathLike,
    data: files.PathLike,
    *,
    out: files.PathLike | None = None,
    rows: int = 200,
    shortlist: int = SHORTLIST,
    alpha: int = ALPHA,
    layer: int | None = None,
    seed: int = 0,
    dtype: str = "float32",
    reading: ReadOptions | None = None,
) -> dict[str, Any]:
    """Test every explanation method that the model supports, and random words, on `rows` rows of `data`.

    One test deletes each method's top words from the least sure rows and measures the fall in
    entropy. The other plants a word of another class in rows that the model was sure of, and counts
    how often the method finds it. `out` takes the result as JSON. No labels are needed.
    """
    require(rows > 0 and seed >= 0, "--rows must be above 0, and --seed must not be negative.")
    path, reading = (None if out is None else inputs.output_path(out, (".json",), data), reading or ReadOptions())
    table = open_table(data, reading, labelled=False)
    texts = [entry.texts for chunk in inputs.chunks(table, reading, _POOL) for entry in chunk if entry.problem is None]
    require(texts, f"{table.name} has no row with a text.")
    pool = np.sort(np.random.default_rng(seed).permutation(len(texts))[: max(_POOL, 2 * rows)])
    explainer = Explainer(
        Predictor.load(Location.open(model), dtype=dtype), shortlist=shortlist, alpha=alpha, layer=layer
    )
    methods: list[MethodName] = ["verified", "occlusion", "gradient"]
    if explainer.predictor.calibration.plugin is not None:
        methods.append("ufi")
    explainers: dict[str, Explainer] = {name: dataclasses.replace(explainer, method=name) for name in methods}
    measured = {"format": FORMAT, **measure_faithfulness(explainers, [texts[row] for row in pool], rows, seed)}
    if path is not None and hosts.is_primary():
        with text_output(path) as stream:
            stream.write(files.as_json(measured))
    return measured
