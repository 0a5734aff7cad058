"""The layer probe as a calibrator. It reads the head's input, and the mean token state of each third of the layers."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cue_jax.calibration.calibrators.base import Calibrator, Context, Weights
from cue_jax.calibration.calibrators.hierarchical import BIAS_PRIOR, SCALE_PRIOR, Prior, fit_hierarchical_regression
from cue_jax.data.groups import crossed
from cue_jax.devices.mesh import one_blas_thread
from cue_jax.devices.shapes import counted_within, next_power_of_two, round_up, to_shared_size
from cue_jax.functional.experts import Expert, apply_expert, fit_class_means, fit_expert
from cue_jax.functional.probe import apply_probe, stack_experts
from cue_jax.models.cosine_head import MIN_ROWS_IN_MEAN, unrelated_rows
from cue_jax.models.encoder import HEAD_INPUT
from cue_jax.models.evidence import FEATURES, Evidence, at_rows
from cue_jax.models.links import SIGMOID, AnyArray, link_of

_EXPERT_PRIOR = Prior(mean=0, deviation=2, spread=0.2)
# The most rows that are left out together, and the share of rows whose groups should fit in that whole.
_MAX_GROUP_SIZE = 32
_SHARE_IN_WHOLE_GROUPS = 0.9
# The experts' few weights are fitted on at most this many rows, as more would only take memory.
_MOST_ROWS_TO_STACK = 20_000
# Fewer classes of one row than this cannot fit a bias of their own.
_LEAST_LONE_ROWS = 5
_LONE = "lone"
# The curved probe's further experts. Both read the head's input.
_CURVED, _CLASS_MEANS = "curved", "class_means"
# A fit takes the cube of the number of rows, or of twice the frequencies if that is less. So few rows can have more.
_FEW_ROWS = 3072
_FREQUENCIES_FOR_FEW_ROWS, _FREQUENCIES = 4096, 1536
_MOST_FREQUENCIES_A_DIMENSION = 12


class _Stretches(NamedTuple):
    """Rows in an order in which each stretch of `size` rows is left out as a whole."""

    evidence: Evidence
    # For each place in that order: its row of the evidence, that row's label, and whether it counts.
    rows: np.ndarray
    labels: np.ndarray
    where: np.ndarray
    size: int
    # The evidence's rows that do not count as each is alone in its class.
    lone: np.ndarray

    @property
    def logits(self) -> np.ndarray:
        return self.evidence.logits[self.rows]

    @property
    def targets(self) -> np.ndarray:
        return link_of(self.labels).indicators(self.labels, self.evidence.logits.shape[1])

    def feature(self, name: str) -> np.ndarray:
        return at_rows(self.evidence, self.rows).features[name]

    def expert(self, name: str, frequencies: np.ndarray | None = None) -> Expert:
        return fit_expert(self.logits, self.feature(name), self.targets, self.where, self.size, frequencies)

    def at(self, places: np.ndarray) -> "_Stretches":
        return self._replace(rows=self.rows[places], labels=self.labels[places], where=self.where[places])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Probe(Calibrator):
    """A ridge regression on each feature, called an expert, and a weighted sum of the experts and the logits."""

    name: ClassVar[str] = "probe"
    features: ClassVar[tuple[str, ...]] = FEATURES
    multi_label: ClassVar[bool] = True

    def fit(self, evidence: Evidence, labels: np.ndarray, context: Context) -> Weights:
        rows = _in_stretches(evidence, labels, context.groups)
        sample = np.sort(np.random.default_rng(context.seed).permutation(len(rows.where))[:_MOST_ROWS_TO_STACK])
        shared = {} if context.shared is None else context.shared

        def on_host(expert: Expert) -> Expert:
            weights, scores = jax.device_get(expert)
            return Expert(weights, scores[sample])

        with one_blas_thread():
            # One at a time, so that only one feature is copied and on the device.
            if Probe.name not in shared:
                shared[Probe.name] = {name: on_host(rows.expert(name)) for name in self.features}
            experts = dict(shared[Probe.name])
            for name, expert in self._further_experts(rows, experts, context.seed):
                experts[name] = on_host(expert)

            rows = rows.at(sample)
            if link_of(labels) == SIGMOID:
                return _stacked_by_label(experts, rows)
            has_bias = not context.multiple_choice
            if has_bias and len(rows.lone) >= _LEAST_LONE_ROWS:
                return self._stacked_with_lone_classes(experts, rows, labels[rows.lone])
            return jax.device_get(stack_experts(rows.logits, experts, rows.labels, rows.where, has_bias=has_bias))

    def apply(self, weights: Weights, evidence: Evidence) -> Array:
        return apply_probe(weights, evidence.logits, self._inputs(evidence))

    def _inputs(self, evidence: Evidence) -> Mapping[str, AnyArray]:
        """What each expert reads."""
        return evidence.features

    def _stacked_with_lone_classes(
        self, experts: Mapping[str, Expert], rows: _Stretches, labels: np.ndarray
    ) -> Weights:
        """No expert speaks for a class of one row, so such classes share a bias. Their rows have these labels."""
        lone = at_rows(rows.evidence, rows.lone)
        inputs, lone_logits = self._inputs(lone), lone.logits
        logits = np.concatenate([rows.logits, lone_logits])
        terms = {}
        for name, (weights, scores) in experts.items():
            of_lone = apply_expert(weights, lone_logits, inputs[name])
            terms[name] = Expert(weights, jnp.concatenate([scores, of_lone]))

        is_lone = jnp.zeros(logits.shape[1]).at[labels].set(1)
        terms[_LONE] = Expert({"kernel": jnp.zeros(()), "intercept": is_lone}, jnp.broadcast_to(is_lone, logits.shape))
        all_labels, where = np.append(rows.labels, labels), np.append(rows.where, np.ones(len(labels), bool))
        weights = jax.device_get(stack_experts(logits, terms, all_labels, where, has_bias=True))
        del weights[f"{_LONE}.kernel"]
        weights["bias"] = weights["bias"] + weights.pop(f"{_LONE}.intercept")
        return weights

    def _further_experts(
        self, rows: _Stretches, linear: Mapping[str, Expert], seed: int
    ) -> Iterator[tuple[str, Expert]]:
        return iter(())


@dataclasses.dataclass(frozen=True, kw_only=True)
class CurvedProbe(Probe):
    """The layer probe with more experts: one that is not linear, and the cosine to each class's mean."""

    name: ClassVar[str] = "curved"
    needs_classes: ClassVar[bool] = True

    def _inputs(self, evidence: Evidence) -> Mapping[str, AnyArray]:
        head_inputs = evidence.features[HEAD_INPUT]
        return {**evidence.features, _CURVED: head_inputs, _CLASS_MEANS: head_inputs}

    def _further_experts(
        self, rows: _Stretches, linear: Mapping[str, Expert], seed: int
    ) -> Iterator[tuple[str, Expert]]:
        on_head = linear[HEAD_INPUT]
        yield _CLASS_MEANS, fit_class_means(on_head, rows.feature(HEAD_INPUT), rows.targets, rows.where, rows.size)

        width = len(on_head.weights["centre"])
        count = _FREQUENCIES_FOR_FEW_ROWS if len(rows.where) <= _FEW_ROWS else _FREQUENCIES
        shape = width, min(count, _MOST_FREQUENCIES_A_DIMENSION * width)
        yield _CURVED, rows.expert(HEAD_INPUT, _frequencies(shape, seed))


@functools.lru_cache(1)
def _frequencies(shape: tuple[int, int], seed: int) -> np.ndarray:
    """Every fold takes the same millions of draws."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _stacked_by_label(experts: Mapping[str, Expert], rows: _Stretches) -> Weights:
    """The probe's weights for independent labels: a sum of the experts whose weights may differ by label."""
    logits, labels = rows.logits[rows.where], rows.labels[rows.where]
    # An expert's score is about a probability, so it varies less for a rare label, and has to count for more.
    rates = labels.mean(0)
    variances = rates * (1 - rates)
    units = (variances + variances.mean() + 1e-6) ** -0.5
    standardised = [(np.asarray(scores)[rows.where] - rates) * units for _, scores in experts.values()]

    terms = [logits, np.ones(labels.shape), *standardised]
    priors = [SCALE_PRIOR, BIAS_PRIOR, *(_EXPERT_PRIOR for _ in experts)]
    scale, bias, *shares = fit_hierarchical_regression(terms, labels, priors)

    weights = {"logit_weight": scale[None], "bias": bias}
    for (name, (expert, _)), share in zip(experts.items(), shares, strict=True):
        weights |= {f"{name}.{key}": values for key, values in expert.items()}
        weights[f"{name}.kernel"] = expert["kernel"] * share * units
        weights[f"{name}.intercept"] = (expert["intercept"] - rates) * share * units
    return weights


def _without_lone_classes(labels: np.ndarray, groups: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and which rows count, without any class of one row. Its weights would be that row's vector."""
    link = link_of(labels)
    is_shared = unrelated_rows(labels, groups, link, classes) >= MIN_ROWS_IN_MEAN
    if link == SIGMOID:
        return labels & is_shared, np.ones(len(labels), bool)
    return labels, is_shared[labels]


def _in_stretches(evidence: Evidence, labels: np.ndarray, groups: np.ndarray) -> _Stretches:
    """A row would give away the label of another in its group, so no stretch divides a group.

    A group that is larger than a stretch loses its further rows.
    """
    # A copy would teach nothing more. Its logits may differ by the encoder's rounding.
    is_new = np.zeros(len(groups), bool)
    is_new[np.unique(crossed(groups, labels, evidence.logits.round(2)), return_index=True)[1]] = True
    labels, counts = _without_lone_classes(labels, groups, evidence.logits.shape[1])
    sizes = np.bincount(groups, is_new).astype(int)
    usual_size = int(np.quantile(sizes[groups[is_new]], _SHARE_IN_WHOLE_GROUPS))
    # Enough has to remain when a stretch is left out.
    group_size = next_power_of_two(min(usual_size, _MAX_GROUP_SIZE, is_new.sum().item() // 8))
    place_in_group = counted_within(groups, is_new.astype(int))
    lone = np.flatnonzero(is_new & ~counts & (place_in_group == 0))
    where = is_new & counts & (place_in_group < group_size)

    rows = np.arange(len(groups))
    if group_size > 1:
        # With a power of two for each group, and the largest first, none lies across two stretches.
        room = np.array([min(next_power_of_two(size), group_size) for size in sizes.tolist()])
        largest_first = np.argsort(-room, kind="stable")
        starts = np.empty_like(room)
        starts[largest_first] = np.cumsum(room[largest_first]) - room[largest_first]
        rows = np.full(round_up(room.sum(), group_size), -1)
        rows[(starts[groups] + place_in_group)[where]] = np.flatnonzero(where)
        where = rows >= 0
    rows, where = to_shared_size((rows, where))
    return _Stretches(evidence, rows, labels[rows], where, group_size, lone)
