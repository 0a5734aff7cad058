"""Runs every command but `train`. Each imports its workflow only once its arguments have been read.

A runner takes the arguments that were `given`, and whether this host `shows` results. It may return an exit code.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tyro

from cue_jax.cli import arguments
from cue_jax.cli.arguments import parse
from cue_jax.cli.process import start
from cue_jax.devices.hosts import Cluster
from cue_jax.errors import require

# The exit code when the rows have shifted, or a limit is broken.
_ALARM = 3


def run(command: str, options: Sequence[str]) -> int | None:
    kind, runner = _COMMANDS[command]
    style = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
    given = parse(kind, args=options, prog=f"cue-jax {command}", config=style)
    shows = start(getattr(given, "hosts", Cluster()))
    return runner(given, shows)


def _fit(given: arguments.Fit, shows: bool) -> None:
    from cue_jax.cli.display import show_results
    from cue_jax.workflows.fit import fit

    results = fit(
        given.data,
        out=given.out,
        model=given.model,
        finetune=given.finetune,
        multi_label=given.multi_label,
        reading=given.reading,
        by=given.slicing.by,
        **vars(given.guarantees),
        **vars(given.running),
    )
    if shows:
        show_results(results)


def _calibrate(given: arguments.Calibrate, shows: bool) -> None:
    from cue_jax.cli.display import show_results
    from cue_jax.workflows.calibrate import calibrate

    results = calibrate(
        given.model,
        given.data,
        out=given.out,
        logits=given.logits,
        reading=given.reading,
        calibrator=given.calibrator,
        multi_label=given.multi_label,
        by=given.slicing.by,
        **vars(given.guarantees),
        **vars(given.running),
    )
    if shows:
        show_results(results)


def _evaluate(given: arguments.Evaluate, shows: bool) -> int:
    from cue_jax.cli.display import show_results
    from cue_jax.workflows.evaluate import evaluate

    results = evaluate(
        given.model,
        given.data,
        out=given.out,
        logits=given.logits,
        reading=given.reading,
        mc_dropout=given.dropout.settings,
        multi_label=given.multi_label,
        by=given.slicing.by,
        **vars(given.running),
    )
    if shows:
        show_results(results)
    return _ALARM if results._run_metrics.splits["test"].is_broken else 0


def _predict(given: arguments.Predict, shows: bool) -> None:
    from cue_jax.cli.display import prediction_line
    from cue_jax.workflows.predict import predict, stream

    typed = given.typed.table()
    sources = [source for source in (typed, given.data, given.logits) if source is not None]
    require(len(sources) == 1, "Give one of --text, --data and --logits.")
    data = typed or given.data
    options = dict(logits=given.logits, mc_dropout=given.dropout.settings, reading=given.reading, **vars(given.running))
    if given.out is not None:
        predict(given.model, data, out=given.out, **options)
        return
    for entry, prediction in stream(given.model, data, **options).rows:
        if shows:
            print(prediction_line(prediction, entry.texts))


def _explain(given: arguments.Explain, shows: bool) -> None:
    from cue_jax.cli.display import console
    from cue_jax.explanation.explanations import in_terminal
    from cue_jax.workflows.explain import explain, stream

    typed = given.typed.table()
    require((typed is None) != (given.data is None), "Give one of --text and --data.")
    if given.faithfulness:
        _faithfulness(given, shows)
        return
    data = typed or given.data
    options = {name: getattr(given, name) for name in ("method", "shortlist", "alpha", "layer", "label", "reading")}
    if given.out is not None:
        explain(given.model, data, out=given.out, dtype=given.running.dtype, **options)
        return
    terminal = console()
    for number, (_, explanation) in enumerate(stream(given.model, data, dtype=given.running.dtype, **options).rows):
        if shows:
            terminal.print(in_terminal(explanation, title="" if typed else f"Row {number}. "), "")


def _faithfulness(given: arguments.Explain, shows: bool) -> None:
    from cue_jax.cli.display import show_faithfulness
    from cue_jax.workflows.faithfulness import run_tests

    require(given.data is not None, "--faithfulness needs --data.")
    options = {name: getattr(given, name) for name in ("out", "rows", "shortlist", "alpha", "layer", "reading")}
    measured = run_tests(given.model, given.data, **options, **vars(given.running))
    if shows and given.out != "-":
        show_faithfulness(measured)


def _monitor(given: arguments.Monitor, shows: bool) -> int:
    from cue_jax.cli.display import show_drift
    from cue_jax.workflows.monitor import check_drift

    options = {"sample": given.sample, "by": given.slicing.by, "reading": given.reading, **vars(given.running)}
    report = check_drift(given.model, given.data, out=given.out, logits=given.logits, **options)
    if shows:
        show_drift(report, given.out)
    return _ALARM if report.shifted else 0


def _sweep(given: arguments.Sweep, shows: bool) -> None:
    from cue_jax.cli import display
    from cue_jax.workflows.sweep import sweep

    options = {name: getattr(given, name) for name in ("dry_run", "worker", "workers", "dtype")}
    results = sweep(given.config, given.out, **options)
    if not shows:
        return
    if given.dry_run:
        display.show_work(results["work"], shared=given.workers > 1)
    elif "work" in results:
        display.show_work_left(results["work"])
    else:
        display.show_sweep(results, given.out)


def _compare(given: arguments.Compare, shows: bool) -> None:
    from cue_jax.cli.display import show_comparison
    from cue_jax.workflows.compare import compare_models
    from cue_jax.workflows.compare_on_rows import FreshRows

    rows = FreshRows.of(given.data, given.logits, given.second_logits, None, given.reading, given.slicing.by)
    comparison = compare_models(given.first, given.second, rows, out=given.out, raw=given.raw, seed=given.seed)
    show_comparison(comparison, given.out)


def _doctor(given: arguments.Doctor, shows: bool) -> int:
    from cue_jax.cli.display import show_diagnosis
    from cue_jax.workflows.doctor import diagnose

    diagnosis = diagnose(out=given.out, json=given.json, distributed=given.hosts.distributed)
    if shows and given.json != "-":
        show_diagnosis(diagnosis)
    return 1 if diagnosis.failed else 0


def _export(given: arguments.Export, shows: bool) -> None:
    from cue_jax.workflows.export import export

    export(given.model, given.out, format=given.format, int8=given.int8, data=given.data, reading=given.reading)


_COMMANDS: dict[str, tuple[type[Any], Callable[[Any, bool], int | None]]] = {
    "fit": (arguments.Fit, _fit),
    "calibrate": (arguments.Calibrate, _calibrate),
    "evaluate": (arguments.Evaluate, _evaluate),
    "predict": (arguments.Predict, _predict),
    "explain": (arguments.Explain, _explain),
    "monitor": (arguments.Monitor, _monitor),
    "sweep": (arguments.Sweep, _sweep),
    "compare": (arguments.Compare, _compare),
    "doctor": (arguments.Doctor, _doctor),
    "export": (arguments.Export, _export),
}
