"""The guarantee's situations, through `cue_jax.fit`. A simulated encoder stands in, so that the true error is known.

    python -m results.fit.simulations ENCODER

Of the encoder only the width counts, so a tiny one is quickest. The figures go beside this file.
"""

import contextlib
import logging
import pathlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from unittest import mock

import numpy as np

import cue_jax
from cue_jax.cli.process import tune_process
from cue_jax.models.evidence import FEATURES, Evidence
from cue_jax.models.inference import head_logits
from cue_jax.models.inputs import Texts
from cue_jax.models.network import Network
from cue_jax.models.tokenizer import Tokenized
from cue_jax.records import Json
from results.guarantee.run import store
from results.guarantee.simulations import KINDS, LIMIT, Kind, outcome_of, summarised
from results.guarantee.situations import SITUATIONS, Situation

HERE = pathlib.Path(__file__).parent
DRAWS = 20
_MAY_BREAK = 0.1
_FRESH_SEEDS = range(1000, 1060)
# `fit` needs texts.
WITH_TEXTS = [name for name in SITUATIONS if "no texts" not in name]
# The situation that the other kinds of rule are tried in.
_FOR_OTHER_KINDS = "Twins by a full stop or a typo"
_USUAL_LOGIT = 14.0


def evidence_of(network: Network, logits: np.ndarray) -> Evidence:
    """The simulated encoder's evidence. A vector holds a row's logits, and then noise that near-copies nearly share."""
    classes = logits.shape[1]
    noise_width = network.checkpoint.architecture.width - classes
    signal = logits / _USUAL_LOGIT
    noise = np.sin(5 * signal @ np.random.default_rng(0).normal(size=(classes, noise_width)))
    vectors = np.column_stack([signal, noise])[:, None].astype(np.float32)
    return Evidence(head_logits(network.head, vectors), dict.fromkeys(FEATURES, vectors), network.head)


@contextlib.contextmanager
def _simulated_encoder(logits_of: Mapping[Texts, Sequence[float]], classes: int) -> Iterator[None]:
    def encode(network: Network, texts: Sequence[Texts], features: Sequence[str] = ()) -> tuple[Tokenized, Evidence]:
        # The classes' names are not among the rows, and mean nothing.
        logits = np.array([logits_of.get(row, np.ones(classes)) for row in texts])
        return network.tokenizer(texts), evidence_of(network, logits)

    # The report's explanations and its bootstrap would take most of the time, and decide no rule.
    with (
        mock.patch.object(Network, "encode", encode),
        mock.patch("cue_jax.report.highlights._least_sure", return_value=[]),
        mock.patch("cue_jax.metrics.intervals.RESAMPLES", 50),
    ):
        yield


def _texts(row: Json) -> Texts:
    return tuple(row.get("texts") or [row["text"]])


def _without_logits(row: Json) -> Json:
    """The row as a labelled file holds it."""
    others = {title: cell for title, cell in row.items() if title not in ("logits", "texts")}
    return others | dict(zip(("text", "text_pair"), _texts(row), strict=False))


def fits(encoder: str, situation: Situation, rows: int, kind: Kind, seeds: Iterable[int]) -> dict[str, float]:
    outcomes = []
    for seed in seeds:
        file, population = situation(np.random.default_rng(seed), kind.world, rows)
        logits_of = {_texts(row): row["logits"] for row in file}
        file = [_without_logits(row) for row in file]
        with _simulated_encoder(logits_of, kind.world.classes):
            model = cue_jax.fit(file, model=encoder, finetune=False, max_risk=LIMIT, seed=seed, **kind.options).model
        evidence = evidence_of(model._predictor.network, population.logits)
        outcomes.append(outcome_of(model, population, per_class="per_class" in kind.options, evidence=evidence))
    return summarised(outcomes)


def with_fresh_draws(encoder: str, name: str, kind: str, figures: dict[str, float]) -> dict[str, float]:
    """On so few draws, some cells are above their share by chance. Fresh draws tell."""
    if figures["broken"] <= _MAY_BREAK:
        return figures
    again = fits(encoder, *SITUATIONS[name], KINDS[kind], _FRESH_SEEDS)
    return figures | {"draws_again": again["draws"], "broken_again": again["broken"]}


def main(encoder: str) -> None:
    table = {}
    for name in WITH_TEXTS:
        kinds = ["one threshold", *(["exact", "per class", "multi-label"] if name == _FOR_OTHER_KINDS else [])]
        first = {kind: fits(encoder, *SITUATIONS[name], KINDS[kind], range(DRAWS)) for kind in kinds}
        table[name] = {kind: with_fresh_draws(encoder, name, kind, figures) for kind, figures in first.items()}
        print(name, table[name], flush=True)
    store("situations", table, HERE)


if __name__ == "__main__":
    tune_process()
    logging.disable(logging.WARNING)
    main(*sys.argv[1:])
