"""`cue-jax export --format onnx`: writes the graph, checks it and, for int8, calibrates it again."""

import dataclasses
import logging
import pathlib
import tempfile
from collections.abc import Sequence

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.api.model import Model, ModelLike, open_model
from cue_jax.api.ufi_plugin import reported_rows
from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.rules.multi_label import FalseDiscoveryControl
from cue_jax.calibration.rules.selective import ClassSelectiveRule
from cue_jax.calibration.settings import Settings
from cue_jax.data.labels import as_option
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.devices.precision import FLOAT32
from cue_jax.errors import InputError, require
from cue_jax.exporters.card import GraphCheck, model_card
from cue_jax.exporters.huggingface import new_folder
from cue_jax.exporters.onnx.program import Program
from cue_jax.exporters.onnx.runtime import GraphSource, require_agreement, run_graph, write_graph
from cue_jax.models.evidence import Evidence
from cue_jax.models.inputs import Texts
from cue_jax.models.links import Link, are_right, probabilities_of
from cue_jax.notices import warn
from cue_jax.prediction.outcomes import ANSWERED, expected_outcomes
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import NetworkSource, read_for_model, usable_for_calibration
from cue_jax.spelling import command, flag
from cue_jax.training.plugins import trained_plugin

logger = logging.getLogger(__name__)

# For a model that comes with no rows.
_MADE_UP = ("Fine.", "It broke within a week, and nobody answered.", "Is [SEP] 很好 a word?", "So very long. " * 60)
# Quantising usually changes one or two labels in a hundred.
_MANY_CHANGED = 0.05


def export_onnx(model: ModelLike, out: files.PathLike, data: Rows, reading: ReadOptions, *, int8: bool) -> None:
    opened = model if isinstance(model, Model) else open_model(model, FLOAT32)
    predictor = opened._predictor
    network, calibration = predictor.network, predictor.calibration
    require(network.dtype == FLOAT32, "An ONNX export starts from float32. Load the model with dtype='float32'.")
    if data is None:
        examples = reported_rows(predictor, opened._reported)
    else:
        examples = read_for_model(predictor, data, None, reading)
    # The rules have to be set on the arithmetic that is shipped.
    arithmetic = "int8" if int8 else FLOAT32
    calibrates_again = calibration.method != RAW and arithmetic != calibration.calibrated_in
    if calibrates_again:
        if not int8:
            logger.info(f"{predictor.name} was calibrated in bfloat16, so a float32 graph has to be calibrated again.")
        if examples is None:
            raise InputError(
                f"{predictor.name} saved no rows to calibrate the {arithmetic} model on. Pass labelled ones as "
                f"{flag('--data')}."
            )
        examples = usable_for_calibration(examples, NetworkSource.of(predictor))
        require(
            not calibration.zero_shot or len(examples) >= _rows_behind(calibration),
            f"An export in {arithmetic} fits the head of {predictor.name} again, so it needs all "
            f"{_rows_behind(calibration):,} labelled rows, and has {len(examples):,}. Pass them as {flag('--data')}.",
        )
    texts = _made_up_rows(predictor) if examples is None else examples.texts

    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary)

        # The float32 graph has to agree with the product, even where only its int8 form is kept.
        program = Program(network.load(), int8=False)
        if calibrates_again and not int8:
            assert examples is not None
            rows = NetworkSource.of(predictor).evidence(examples)
            predictor = predictor.with_calibration(_calibrate_again(calibration, rows, arithmetic))
            evidence = rows.evidence
        else:
            _, evidence = network.encode(texts, calibration.features)
        outputs, gap = _write_checked(folder, program, predictor, texts, evidence)
        logger.info(f"On {len(texts):,} rows, the float32 graph's probabilities are within {gap:.1e} of cue_jax's.")

        changed = None
        if int8:
            program = Program(network, int8=True)
            source = GraphSource(predictor.name, network, program, folder)
            if calibrates_again:
                assert examples is not None
                rows = source.evidence(examples)
                evidence = rows.evidence
            else:
                evidence = source.run(texts, features=())
            if not calibration.zero_shot:
                changed = _count_changed_labels(outputs["logits"], evidence.logits, calibration.link)
            if calibrates_again:
                predictor = predictor.with_calibration(_calibrate_again(calibration, rows, arithmetic))
            outputs, _ = _write_checked(folder, program, predictor, texts, evidence)

        checked = GraphCheck(rows=len(texts), are_labelled=examples is not None, gap=gap, changed=changed)
        if calibrates_again and examples is not None:
            predictor = dataclasses.replace(predictor, known_origin=predictor.origin._replace(data=examples.source))
        card = model_card(predictor, "onnx", int8=int8, checked=checked, outputs=outputs)
        with new_folder(out) as scratch:
            files.write_text(scratch / "README.md", card)
            for path in folder.iterdir():
                epath.Path(path).copy(scratch / path.name)

    logger.info(f"Wrote model.onnx, tokenizer.json and README.md to {out}.")
    if calibration.method == RAW:
        warn(
            f"{predictor.name} is not calibrated, so neither is the graph. "
            f"Run {command('calibrate')}, and export that.",
            kind="uncalibrated_export",
        )


def _write_checked(
    folder: pathlib.Path, program: Program, predictor: Predictor, texts: Sequence[Texts], evidence: Evidence
) -> tuple[dict[str, np.ndarray], float]:
    """Write the graph and run it. Return its outputs, and their largest gap from the product's probabilities."""
    write_graph(folder, program.of_decisions(predictor.calibration), predictor.network.tokenizer)
    outputs = run_graph(folder, texts)
    return outputs, require_agreement(outputs, predictor.calibration, evidence)


def _made_up_rows(predictor: Predictor) -> list[Texts]:
    count = predictor.calibration.texts_per_row or (3 if predictor.network.checkpoint.multiple_choice else 1)
    return [tuple(_MADE_UP[(row + place) % len(_MADE_UP)] for place in range(count)) for row in range(len(_MADE_UP))]


def _count_changed_labels(float_logits: np.ndarray, int8_logits: np.ndarray, link: Link) -> int:
    float_labels = link.predicted(probabilities_of(float_logits, link))
    changed = int(np.count_nonzero(~are_right(int8_logits, float_labels)))
    message = f"Quantising changes the uncalibrated label of {changed:,} of {len(float_labels):,} rows."
    if changed > _MANY_CHANGED * len(float_labels):
        warn(
            f"{message} That is many: compare the figures in the export's README with those of one without "
            f"{flag('--int8')}.",
            kind="int8_changes_many_labels",
            changed=changed,
        )
    else:
        logger.info(message)
    return changed


def _calibrate_again(old: Calibration, rows: LabelledEvidence, arithmetic: str) -> Calibration:
    """Calibrate on the exported model's evidence, with the old calibration's settings."""
    settings = _with_current_class_names(old)
    plugin = None if old.plugin is None else old.plugin[0]
    if plugin is not None and settings.calibrator != plugin.name:
        plugin = None
    split = splitting.usual_split(rows.examples, settings, trains_plugin=plugin is not None, zero_shot=old.zero_shot)
    trained = None if plugin is None else trained_plugin(plugin, settings, rows[split.fit])
    new, _ = pipeline.calibrate(rows, settings, split, trained)

    logger.info(
        f"Calibrated again on {len(rows):,} rows, the {arithmetic} model {_described(new)}. The run {_described(old)}."
    )
    rows_before = _rows_behind(old)
    if len(rows) < rows_before:
        warn(
            f"The run was calibrated on {rows_before:,} rows, so it may answer more. Pass all the labelled rows as "
            f"{flag('--data')}.",
            kind="fewer_rows_than_run",
            rows=len(rows),
            rows_before=rows_before,
        )
    for warning in new.warnings:
        warning.warn()
    if new.warnings:
        logger.info(f"An export keeps its run's limits. To change them, run {command('calibrate')} and export again.")
    return new


def _rows_behind(calibration: Calibration) -> int:
    counts = [calibration.row_counts.get("fit", 0), calibration.row_counts.get("rules", 0)]
    return max(counts) if calibration.cross_fitted else sum(counts)


def _with_current_class_names(calibration: Calibration) -> Settings:
    """Its settings. Those name the classes with limits of their own, which may have been renamed since."""
    settings = calibration.settings
    by_class = calibration.rule(ClassSelectiveRule) or calibration.rule(FalseDiscoveryControl)
    if by_class is None:
        return settings
    limits = {name: limit for name, limit in zip(calibration.classes, by_class.class_risk, strict=True) if limit}
    guarantees = dataclasses.replace(settings.guarantees, class_risk=as_option(limits))
    return dataclasses.replace(settings, guarantees=guarantees)


def _described(calibration: Calibration) -> str:
    description = f"uses the calibrator {calibration.method!r}"
    if counts := expected_outcomes(calibration):
        description += f" and answers {counts[ANSWERED] / sum(counts.values()):.0%} of rows"
    return description
