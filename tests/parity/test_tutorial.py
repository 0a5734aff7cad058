"""The tutorial, on the real model that it downloads."""

import re
import shlex

import cue_jax
from tests.support import ROOT


def test_the_tutorial_runs_from_top_to_bottom(command, tmp_path, monkeypatch):
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    page, names, printed = (ROOT / "docs" / "tutorial.md").read_text(), {}, ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
        for line in re.findall(r"^cue-jax (.*)", block, re.MULTILINE):
            printed += command(*shlex.split(line), code=3 if "bad_week" in line else 0).output
    for told in ("probe beats temperature", "at most 10% of those", "⟦screen⟧", "No shift found", "has shifted"):
        assert told in page
        assert told in printed
    predictions = cue_jax.load("runs/ready").predict(names["texts"])
    assert names["answers"] == [None if row.abstain else row.label for row in predictions] == ["negative", None]
