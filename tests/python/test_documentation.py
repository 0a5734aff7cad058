"""Every public function says what it takes and gives, and every example runs."""

import doctest
import inspect
import re

import pytest

import cue_jax
from tests.support import ROOT

DOCUMENTED = {name: getattr(cue_jax, name) for name in cue_jax.__all__ if inspect.isfunction(getattr(cue_jax, name))}
DOCUMENTED |= {
    f"Model.{name}": own for name, own in vars(cue_jax.Model).items() if inspect.isfunction(own) and name[0] != "_"
}
DOCUMENTED["CalibratedClassifier"] = cue_jax.CalibratedClassifier


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_names_every_argument_and_its_example_runs(name, request):
    text, signature = inspect.getdoc(DOCUMENTED[name]), inspect.signature(DOCUMENTED[name])
    arguments = re.findall(r"^    (\w+):", text.partition("Args:")[2].split("\n\n")[0], re.MULTILINE)
    assert arguments == [own for own in signature.parameters if own != "self"]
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
