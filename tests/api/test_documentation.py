"""Every public function says what it takes and gives, and every example runs."""

import doctest
import inspect
import re
import types

import pandas
import pytest

import cue_jax
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("few_resamples")

DOCUMENTED = {name: getattr(cue_jax, name) for name in cue_jax.__all__ if inspect.isfunction(getattr(cue_jax, name))}
DOCUMENTED |= {
    f"{kind.__name__}.{name}": member
    for kind in (cue_jax.Model, cue_jax.Backbone)
    for name, member in vars(kind).items()
    if inspect.isfunction(member) and name[0] != "_"
}
DOCUMENTED |= {kind.__name__: kind for kind in (cue_jax.CalibratedClassifier, cue_jax.Backbone)}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "doctor" else name for name in DOCUMENTED]
)
def test_a_docstring_names_every_argument_and_its_example_runs(name, request):
    text, signature = inspect.getdoc(DOCUMENTED[name]), inspect.signature(DOCUMENTED[name])
    arguments = re.findall(r"^    (\w+):", text.partition("Args:")[2].split("\n\n")[0], re.MULTILINE)
    assert arguments == [parameter for parameter in signature.parameters if parameter != "self"]
    assert "Returns:" in text or signature.return_annotation is None
    if ".functional." not in DOCUMENTED[name].__module__:
        request.getfixturevalue("workspace")
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, None, 0))
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


def test_the_python_page_runs_from_top_to_bottom(workspace):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL):
        exec(block, names)
    assert names["answers"]["confidence"].notna().tolist() == [True, True, False]
    assert len(names["scores"]) == 3


def test_the_pages_way_to_join_results_keeps_rows_whose_index_repeats(workspace):
    (line,) = re.findall(r"^answers = .*", (ROOT / "docs" / "python.md").read_text(), re.MULTILINE)
    new = pandas.DataFrame({"text": ["Good", "Bad", "Fine", "Poor", "Slow", "Fast"]}, index=[0, 1, 2, 3, 0, 1])
    model = cue_jax.load("my-model")
    names = {"pandas": pandas, "new": new, "results": types.SimpleNamespace(model=model)}
    exec(line, names)
    assert names["answers"]["text"].tolist() == new["text"].tolist()
    assert names["answers"]["confidence"].tolist() == [row.confidence for row in model.predict(new)]


@pytest.mark.slow
def test_the_page_on_loops_runs_from_top_to_bottom(workspace, caplog):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "own_loops.md").read_text(), re.DOTALL):
        exec(block, names)
    assert names["states"].shape[:3] == (4, 16, 64)
    assert len(set(names["losses"].value.tolist())) == 3
    assert len(names["work"]) == 11
    cue_jax.evaluate("my-trained", "labelled.csv")
    assert "the model was trained on" in caplog.text
