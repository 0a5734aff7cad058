"""Reads what a command has reported."""

import csv
import json

from cue_jax.report.run_report import verdict_of

# What `evaluate` adds on the rows that set a run's rules.
UNAUDITED = {"audit": "inconclusive", "labels_to_settle": None, "broken_classes": {}}


def findings_of(results):
    """The figures of each finding in the verdict, by kind."""
    return {finding.kind: finding.figures for finding in verdict_of(results._run_metrics)}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text())
