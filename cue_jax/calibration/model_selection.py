"""Model selection: which calibrators are candidates, and which of them cross-validation chooses."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np

from cue_jax.calibration.calibrators import CALIBRATORS
from cue_jax.calibration.calibrators.base import RAW, Calibrator, FittedCalibrator, fit_calibrator
from cue_jax.calibration.calibrators.plugin import TrainedPlugin
from cue_jax.calibration.calibrators.probe import CurvedProbe, Probe
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.calibration.labelled_evidence import LabelledEvidence, Signature
from cue_jax.calibration.settings import AUTO, Settings
from cue_jax.calibration.splitting import Split
from cue_jax.data.examples import Examples
from cue_jax.data.partitions import cut
from cue_jax.devices.mesh import Devices, one_blas_thread, overlapped
from cue_jax.devices.progress import progress
from cue_jax.devices.stopping import stop_if_asked
from cue_jax.errors import listing, require, suggestion
from cue_jax.methods.catalogue import PLUGINS
from cue_jax.methods.plugin import Plugin
from cue_jax.models.evidence import FEATURES
from cue_jax.models.links import SOFTMAX, Link, log_losses, require_serves
from cue_jax.spelling import flag

# The fewest distinct rows for anything but a temperature, and the fewest that "auto" compares calibrators on.
MIN_ROWS_TO_FIT = 10
_MIN_ROWS_TO_CHOOSE = 50
_FOLDS = 5
# With many rows, a fit on two thirds is nearly as good as one on four fifths, and costs half as much.
_MANY_ROWS = 500
_FOLDS_OF_MANY_ROWS = 3
# More rows than this would cost time and memory, and hardly change the choice.
_MAX_ROWS = 10_000
# Two folds of this many rows fit in memory at once.
_MAX_ROWS_TO_OVERLAP = 2000
# A gain is clear if it is at least this share of the loss, this many nats, and this many standard errors.
# The nats matter on few rows, where a surer calibrator can gain a little on every row because none is wrong.
_MIN_GAIN_SHARE = 0.01
_MIN_GAIN_NATS = 3.0
_MIN_GAIN_ERRORS = 1.645
# A score is tied if this many rows have it, and this share of all. A temperature can learn less from their labels.
_MIN_TIED_ROWS = 10
_TIED_SHARE = 0.05
_TIED_SHARE_FOR_TEMPERATURE = 0.01
_RESERVED_NAMES = (AUTO, RAW, "plugin", "ood_temperature", "mc_dropout", *PLUGINS)


class Candidates(NamedTuple):
    # Those to fit, simplest first. The first is a temperature, which every calibration has.
    calibrators: tuple[Calibrator, ...]
    # The name of the calibrator or plug-in to use, or None to choose by cross-validation.
    chosen: str | None
    # These take long and add little to the layer probe, so they are tried only if that wins.
    after_probe: tuple[Calibrator, ...] = ()


class Selection(NamedTuple):
    chosen: str
    # Every candidate that was tried, fitted on the whole fit set, and any plug-in.
    fitted: dict[str, FittedCalibrator]
    # If it was chosen here: the cross-validated log loss of each candidate.
    losses: dict[str, float]
    # The fit set or a sample of a large one, or after cross-fitting all the rows.
    rows: LabelledEvidence
    # The chosen calibrator's logits for those rows. They are out of fold if it has many parameters.
    logits: np.ndarray
    # After cross-fitting: every calibrator's logits for all the rows, from fits that left each row's group out.
    out_of_fold: Mapping[str, np.ndarray] = {}


def named_plugin(calibrator: str | Calibrator) -> Plugin | None:
    """The shipped plug-in that a calibrator's name asks for, if it names one."""
    return PLUGINS[calibrator]() if isinstance(calibrator, str) and calibrator in PLUGINS else None


def candidates_for(
    calibrator: str | Calibrator, signature: Signature, groups: np.ndarray, plugin: Plugin | None = None
) -> Candidates:
    """The candidates for a fit set with these groups. It refuses a calibrator or a plug-in that cannot serve."""
    distinct_rows = len(np.unique(groups))
    names_plugin = plugin is not None and calibrator in (plugin.name, *PLUGINS)
    if signature.zero_shot:
        # The model has learnt nothing from labels yet, so the calibrator has to do that.
        calibrator = CurvedProbe.name if calibrator == AUTO else calibrator
        require(
            not isinstance(calibrator, str) or calibrator in (Probe.name, CurvedProbe.name),
            f"This model's own scores only know the classes' names, so the calibrator {calibrator!r} cannot serve it. "
            f"Leave {flag('--calibrator')} out.",
        )
    if plugin is not None:
        require(
            signature.has_features,
            f"{flag('--calibrator', plugin.name)} changes what the head reads, so it needs {flag('--model')} with "
            f"{flag('--data')}.",
        )
        require_serves(plugin, signature.link, "plug-in")
        if names_plugin:
            require(
                calibrator == plugin.name,
                f"{flag('--calibrator', calibrator)} is not the run's plug-in, {plugin.name!r}.",
            )
            return Candidates((Temperature(),), plugin.name)

    if calibrator == AUTO:
        if distinct_rows < _MIN_ROWS_TO_CHOOSE:
            return Candidates((Temperature(),), Temperature.name)
        shipped = [kind() for kind in CALIBRATORS[signature.link].values()]
        usable = [candidate for candidate in shipped if not _obstacle(candidate, signature, distinct_rows)]
        after_probe = tuple(candidate for candidate in usable if isinstance(candidate, CurvedProbe))
        return Candidates(tuple(candidate for candidate in usable if candidate not in after_probe), None, after_probe)

    asked = _shipped(calibrator, signature.link) if isinstance(calibrator, str) else _checked(calibrator)
    require_serves(asked, signature.link, "calibrator")
    obstacle = _obstacle(asked, signature, distinct_rows)
    require(obstacle is None, f"The calibrator {asked.name!r} {obstacle}.")
    if asked.name == Temperature.name:
        return Candidates((asked,), asked.name)
    return Candidates((Temperature(), asked), asked.name)


def temperature_for(settings: Settings) -> Temperature:
    """The temperature scaling that a calibration with these settings fits."""
    asked = settings.calibrator
    return asked if isinstance(asked, Temperature) and asked.name == Temperature.name else Temperature()


def select(
    candidates: Candidates, rows: LabelledEvidence, split: Split, seed: int, plugin: TrainedPlugin | None = None
) -> Selection:
    """Fit the candidates, choose among them unless the settings did, and score the fit set with the chosen one."""
    if split.folds:
        return _select_out_of_fold(candidates, rows, split, seed, plugin)
    return _select_within(candidates, rows[split.fit], seed, plugin)


def cross_validate(
    calibrators: Sequence[Calibrator],
    rows: LabelledEvidence,
    split: Split,
    seed: int,
    shared: Sequence[dict[str, Any]] = (),
) -> dict[str, np.ndarray]:
    """Each calibrator's logits for the rows of each fold, from a fit on the rest of the fit set.

    `shared` has, for each fold, the work that earlier calibrators left.
    """

    def score(fold: np.ndarray, work: dict[str, Any] | None) -> np.ndarray:
        others = rows[np.setdiff1d(split.fit, fold)]
        held_out = rows[fold].evidence
        return np.stack([fit_calibrator(each, others, seed, work).logits(held_out) for each in calibrators])

    calls = [functools.partial(score, fold, work) for fold, work in itertools.zip_longest(split.folds, shared)]
    # An eigendecomposition leaves the other cores idle. A user's own calibrator may not expect threads.
    are_shipped = all(type(each) in CALIBRATORS[rows.signature.link].values() for each in calibrators)
    overlaps = are_shipped and rows.signature.has_features and len(split.fit) <= _MAX_ROWS_TO_OVERLAP
    by_fold = overlapped(calls, Devices(jax.local_devices()[:1])) if overlaps else (call() for call in calls)

    logits = np.zeros((len(calibrators), *rows.evidence.logits.shape), rows.evidence.logits.dtype)
    with progress("Fitting folds", len(split.folds)) as update, one_blas_thread() if overlaps else nullcontext():
        for done, (fold, scores) in enumerate(zip(split.folds, by_fold, strict=True), 1):
            logits[:, fold] = scores
            update(done)
            stop_if_asked()
    return {calibrator.name: values for calibrator, values in zip(calibrators, logits, strict=True)}


def _select_within(
    candidates: Candidates, fit_set: LabelledEvidence, seed: int, plugin: TrainedPlugin | None
) -> Selection:
    """The selection by folds of the fit set alone."""
    if candidates.chosen is not None and len(candidates.calibrators) == 1:
        fitted = _fit_all(candidates.calibrators, fit_set, seed, plugin)
        return Selection(candidates.chosen, fitted, {}, fit_set, fitted[candidates.chosen].logits(fit_set.evidence))

    # A fit with many parameters is too sure of its own rows.
    rows = _sampled(fit_set, seed)
    count = _FOLDS if len(rows) < _MANY_ROWS else _FOLDS_OF_MANY_ROWS
    folds = cut(rows.groups, [1 / count] * count, seed, rows.labels)
    split = Split(np.arange(len(rows)), None, tuple(folds))
    tried, logits = _try_candidates(candidates, rows, split, seed)
    fitted = _fit_all(tried, fit_set, seed, plugin)
    if candidates.chosen is not None:
        return Selection(candidates.chosen, fitted, {}, rows, logits[candidates.chosen])

    logits |= {name: fitted[name].logits(rows.evidence) for name in _held_out_plugin(plugin)}
    chosen = _winner(_contenders(tried, fitted, rows, plugin), logits, rows.examples, split.fit)
    return Selection(chosen, fitted, _mean_losses(logits, rows.examples, split.fit), rows, logits[chosen])


def _select_out_of_fold(
    candidates: Candidates, rows: LabelledEvidence, split: Split, seed: int, plugin: TrainedPlugin | None
) -> Selection:
    """The selection by the split's own folds, with all the rows scored by fits that did not see them."""
    tried, out_of_fold = _try_candidates(candidates, rows, split, seed)
    fitted = _fit_all(tried, rows[split.fit], seed, plugin)

    # A row that is in no fold fitted nothing, so it keeps the score of the final fit.
    logits = {RAW: rows.evidence.logits} | {name: each.logits(rows.evidence) for name, each in fitted.items()}
    is_in_a_fold = np.isin(np.arange(len(rows)), np.concatenate(split.folds))
    for name, values in out_of_fold.items():
        logits[name] = np.where(is_in_a_fold[:, None] & ~_are_tied(fitted[name], rows), values, logits[name])
    if candidates.chosen is not None:
        return Selection(candidates.chosen, fitted, {}, rows, logits[candidates.chosen], logits)

    compared = {name: logits[name] for name in (*out_of_fold, *_held_out_plugin(plugin))}
    losses = _mean_losses(compared, rows.examples, split.fit)
    contenders = _contenders(tried, fitted, rows, plugin)
    chosen = _winner(contenders, logits, rows.examples, split.fit)

    # A challenger may have won by luck in one fold. So each fold is scored by the winner of the other folds.
    if chosen != Temperature.name:
        in_use = logits[chosen].copy()
        for fold in split.folds:
            winner = _winner(contenders, logits, rows.examples, np.setdiff1d(split.fit, fold))
            in_use[fold] = logits[winner][fold]
        logits[chosen] = in_use
    return Selection(chosen, fitted, losses, rows, logits[chosen], logits)


def _try_candidates(
    candidates: Candidates, rows: LabelledEvidence, split: Split, seed: int
) -> tuple[tuple[Calibrator, ...], dict[str, np.ndarray]]:
    """The calibrators that were tried, and their out-of-fold logits."""
    shared: list[dict[str, Any]] = [{} for _ in split.folds]
    logits = cross_validate(candidates.calibrators, rows, split, seed, shared)
    if not candidates.after_probe or _winner(list(logits), logits, rows.examples, split.fit) != Probe.name:
        return candidates.calibrators, logits
    logits |= cross_validate(candidates.after_probe, rows, split, seed, shared)
    return candidates.calibrators + candidates.after_probe, logits


def _fit_all(
    calibrators: Sequence[Calibrator], fit_set: LabelledEvidence, seed: int, plugin: TrainedPlugin | None
) -> dict[str, FittedCalibrator]:
    fitted = {}
    shared: dict[str, Any] = {}
    with progress("Fitting on all rows", len(calibrators)) as update:
        for calibrator in calibrators:
            fitted[calibrator.name] = fit_calibrator(calibrator, fit_set, seed, shared)
            update(len(fitted))
    if plugin is not None:
        fitted[plugin.plugin.name] = plugin.as_calibrator()
    return fitted


def clearly_better(
    challenger: np.ndarray,
    leader: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    least_share: float = _MIN_GAIN_SHARE,
) -> bool:
    """Whether the first logits have a clearly lower log loss than the second. A group counts as one draw."""
    leader_losses = log_losses(leader, labels)
    row_gains = leader_losses - log_losses(challenger, labels)
    group_gains = np.bincount(np.unique(groups, return_inverse=True)[1], row_gains)
    standard_error = group_gains.std() * np.sqrt(len(group_gains))
    least_gain = max(least_share * leader_losses.sum(), _MIN_GAIN_NATS, _MIN_GAIN_ERRORS * standard_error)
    return bool(group_gains.sum() > least_gain)


def _are_tied(fitted: FittedCalibrator, rows: LabelledEvidence) -> np.ndarray:
    """Which logits have a score that many unrelated rows share, as coarse ones do, and so keep the final fit's.

    Each fold's fit would move such rows a little differently. A threshold could then pass on a part of them, although
    the final fit answers them all. This is only for the shipped calibrators with few parameters.
    """
    link = rows.signature.link
    if fitted.features or type(fitted.calibrator) not in CALIBRATORS[link].values():
        return np.zeros((len(rows), 1), bool)
    questions = link.questions(rows.evidence.logits)
    log_odds = np.diff(np.sort(questions)[..., -2:])[..., 0].round(2)
    is_temperature = fitted.name == Temperature.name
    answers = np.zeros(log_odds.shape) if is_temperature else questions.argmax(-1)
    share = _TIED_SHARE_FOR_TEMPERATURE if is_temperature else _TIED_SHARE

    _, one_of_each_group = np.unique(rows.groups, return_index=True)
    tied = np.zeros(log_odds.shape, bool)
    for question in range(log_odds.shape[1]):
        scores = np.column_stack([answers[:, question], log_odds[:, question]])
        _, ties = np.unique(scores, axis=0, return_inverse=True)
        sizes = np.bincount(ties.ravel()[one_of_each_group], minlength=len(rows))
        tied[:, question] = sizes[ties.ravel()] >= max(share * len(one_of_each_group), _MIN_TIED_ROWS)
    return tied


def _winner(contenders: Sequence[str], logits: Mapping[str, np.ndarray], examples: Examples, rows: np.ndarray) -> str:
    """The simplest calibrator leads, and each next one takes the lead only by being clearly better on these rows."""
    leader, *challengers = contenders
    for challenger in challengers:
        if clearly_better(logits[challenger][rows], logits[leader][rows], examples.labels[rows], examples.groups[rows]):
            leader = challenger
    return leader


def _held_out_plugin(plugin: TrainedPlugin | None) -> list[str]:
    """The plug-in's name, if other rows trained it, so that it can be compared."""
    return [] if plugin is None or plugin.saw_fit_set else [plugin.plugin.name]


def _contenders(
    tried: Sequence[Calibrator],
    fitted: Mapping[str, FittedCalibrator],
    rows: LabelledEvidence,
    plugin: TrainedPlugin | None,
) -> list[str]:
    """The names of those that may be chosen."""
    names = [calibrator.name for calibrator in tried]
    for name in _held_out_plugin(plugin):
        # It was tuned to the temperature that these rows fitted, so it has to beat that one too.
        challenger, leader = (fitted[each].logits(rows.evidence) for each in (name, Temperature.name))
        if clearly_better(challenger, leader, rows.labels, rows.groups):
            names.append(name)
    return names


def _mean_losses(logits: Mapping[str, np.ndarray], examples: Examples, rows: np.ndarray) -> dict[str, float]:
    link, labels = examples.link, examples.labels[rows]
    return {name: float(link.log_losses(values[rows], labels).mean()) for name, values in logits.items()}


def _sampled(rows: LabelledEvidence, seed: int) -> LabelledEvidence:
    if len(rows) <= _MAX_ROWS:
        return rows
    share = _MAX_ROWS / len(rows)
    sample, _ = cut(rows.groups, (share, 1 - share), seed, rows.labels)
    return rows[sample] if len(np.unique(rows.groups[sample])) >= _FOLDS else rows


def _obstacle(calibrator: Calibrator, signature: Signature, distinct_rows: int) -> str | None:
    """Why the calibrator cannot serve, as the end of a sentence."""
    if calibrator.features and not signature.has_features:
        return f"reads the model's layers, so it needs {flag('--model')} with {flag('--data')}, not {flag('--logits')}"
    if calibrator.needs_classes and signature.multiple_choice:
        return "needs classes, but in multiple choice a label is only a position"
    if not isinstance(calibrator, Temperature) and distinct_rows < MIN_ROWS_TO_FIT:
        return f"needs {MIN_ROWS_TO_FIT} distinct rows to fit it, and there are {distinct_rows}"
    return None


def _shipped(name: str, link: Link) -> Calibrator:
    kinds = CALIBRATORS[link]
    require(name in kinds, f"There is no calibrator {name!r}. {suggestion(name, [AUTO, *kinds, *PLUGINS])}")
    return kinds[name]()


def _checked(calibrator: Calibrator) -> Calibrator:
    """A user's own calibrator, if it can be compiled, compared and saved."""
    require(
        isinstance(calibrator, Calibrator),
        f"{flag('--calibrator')} should be a name or an instance of a Calibrator, not {calibrator!r:.60}.",
    )
    kind = type(calibrator)
    name = vars(kind).get("name")
    is_free = name not in _RESERVED_NAMES and CALIBRATORS[SOFTMAX].get(str(name), kind) is kind
    require(
        isinstance(name, str) and name.isidentifier() and is_free,
        f"{kind.__name__} needs a `name` of letters, digits and underscores that none of cue_jax's methods has.",
    )
    # Compiled code is shared between equal calibrators, and only fields are compared or saved.
    fields = {field.name for field in dataclasses.fields(calibrator)}
    require(
        vars(calibrator).keys() == fields and all(map(_is_plain, vars(calibrator).values())),
        f"{kind.__name__} should be a frozen dataclass whose settings are numbers, strings or tuples of them.",
    )
    require(
        set(calibrator.features) <= set(FEATURES),
        f"{kind.__name__} reads {calibrator.features!r}, but the features are {listing(FEATURES)}.",
    )
    return calibrator


def _is_plain(setting: object) -> bool:
    parts = setting if isinstance(setting, tuple) else (setting,)
    return all(isinstance(part, int | float | str | None) for part in parts)
