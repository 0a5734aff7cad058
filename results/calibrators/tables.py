"""Every figure of the comparison, as Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

_HEADER = ("Method", "NLL", "Against temperature", "95% interval", "Accuracy", "Answers", "Error", "Seconds to fit")


def markdown(cases: Sequence[Mapping[str, Any]]) -> str:
    lines = ["# Calibrators", "", "The means of five splits. [Results](../../docs/results.md) gives the method."]
    for case in cases:
        lines += ["", f"## {case['case']}, {case['labelled']:,} labelled rows", ""]
        lines += [f"Tested on {case['tested']:,} rows. The default chose {', '.join(case['chosen'])}.", ""]
        if case["whole_seconds"]:
            times = "On the first split, all of `calibrate` took {calibrate:.0f} s, and all of `train` {train:.0f} s."
            lines += [times.format(**case["whole_seconds"]), ""]
        rows = [_HEADER, ["---"] * len(_HEADER), *(_row(name, own) for name, own in case["methods"].items())]
        lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, ""])


def _row(name: str, figures: Mapping[str, Any]) -> list[str]:
    def cell(key: str, form: str) -> str:
        return "" if figures.get(key) is None else format(figures[key], form)

    interval = "{:+.1%} to {:+.1%}".format(*figures["interval"])
    last = (cell("accuracy", ".3f"), cell("answered", ".0%"), cell("error", ".1%"), cell("seconds", ".3f"))
    return [name, cell("nll", ".3f"), cell("change", "+.1%"), interval, *last]
