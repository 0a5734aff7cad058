"""`report.html`: one file that needs no network and runs no script."""

from typing import Any

from cue_jax.explanation.results import HELPERS
from cue_jax.rendering import render
from cue_jax.report import classes, plots, wording
from cue_jax.report.results import Details


def report_page(metrics: dict[str, Any], details: Details) -> str:
    calibration, figures = metrics["calibration"], {}
    limit = (calibration["abstention"] or {}).get("max_risk")
    for name, split in metrics["splits"].items():
        seen = split.get("abstention", {})
        chosen = None if seen.get("error") is None else (seen["coverage"], seen["error"])
        figures[name] = {
            "reliability": {
                method: plots.reliability(own["reliability"], len(split["by_class"]))
                for method, own in split["methods"].items()
            },
            "risk": plots.risk_coverage(*details.rows[name], limit, chosen),
        }
    page = render(
        "report.html",
        metrics=metrics,
        test=metrics["splits"]["test"],
        calibration=calibration,
        warnings=[*calibration["warnings"], *metrics["warnings"]],
        verdict=wording.verdict(metrics),
        titles={method: wording.title(method) for split in metrics["splits"].values() for method in split["methods"]},
        title=wording.title,
        glossary=wording.GLOSSARY,
        plots=figures,
        details=details,
        classes=classes,
        **HELPERS,
    )
    return "".join(page)
