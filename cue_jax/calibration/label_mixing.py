"""A logistic regression for each label, on a few scores, with every label's weights drawn towards shared ones.

A common label has the rows to move away from the shared weights, and a rare one stays with them. How far labels
may differ is itself chosen by the marginal likelihood, so where they are alike this is one regression for all.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

# The multiples of each term's usual spread among labels that are tried.
_SPREADS = (0.1, 0.3, 1.0, 3.0)
_MOST_STEPS, _MOST_HALVINGS, _LEAST_GAIN = 50, 30, 1e-3


class Prior(NamedTuple):
    """Of one term's weight: the shared one's mean and deviation, and the usual deviation of a label's from it."""

    mean: float
    deviation: float
    spread: float


def fit_label_mixture(terms: list[np.ndarray], labels: np.ndarray, priors: list[Prior]) -> np.ndarray:
    """The weights w, of shape (terms, labels), for the logits Σₜ wₜ·termsₜ. A term has the shape of the labels."""
    problem = _Problem(np.stack([term.T for term in terms], -1), labels.T, *np.array(priors).T)
    shared, own = np.zeros(len(terms)), np.zeros((labels.shape[1], len(terms)))
    found = []
    for multiple in _SPREADS:
        surprise, shared, own = _solved(problem._replace(spreads=problem.spreads * multiple), shared, own)
        found.append((surprise, shared + own))
    return min(found, key=lambda each: each[0])[1].T


class _Problem(NamedTuple):
    # Of shapes (labels, rows, terms) and (labels, rows).
    inputs: np.ndarray
    gold: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    spreads: np.ndarray

    def logits(self, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
        return (self.inputs @ (shared + own)[..., None])[..., 0]

    def loss(self, shared: np.ndarray, own: np.ndarray) -> float:
        logits = self.logits(shared, own)
        penalty = np.square((shared - self.means) / self.deviations).sum() + np.square(own / self.spreads).sum()
        return float(np.logaddexp(0, np.where(self.gold, -logits, logits)).sum() + penalty / 2)


def _solved(problem: _Problem, shared: np.ndarray, own: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """By Newton's method. The first result is Laplace's estimate of minus the log marginal likelihood."""
    inputs, gold, means, deviations, spreads = problem
    loss = problem.loss(shared, own)
    for _ in range(_MOST_STEPS):
        chances = scipy.special.expit(problem.logits(shared, own))
        slopes = ((chances - gold)[:, None] @ inputs)[:, 0]
        curvatures = (inputs * (chances * (1 - chances))[..., None]).swapaxes(1, 2) @ inputs
        # Labels meet only in the shared weights, so each one's step is solved in terms of theirs.
        inverses, own_slopes = np.linalg.inv(curvatures + np.diag(spreads**-2)), (slopes + own / spreads**2)[..., None]
        passed_on = curvatures @ inverses
        shared_step = np.linalg.solve(
            (curvatures - passed_on @ curvatures).sum(0) + np.diag(deviations**-2),
            (passed_on @ own_slopes)[..., 0].sum(0) - slopes.sum(0) - (shared - means) / deviations**2,
        )
        own_step = -(inverses @ (own_slopes + curvatures @ shared_step[:, None]))[..., 0]
        before = loss
        for size in 0.5 ** np.arange(_MOST_HALVINGS):
            moved = shared + size * shared_step, own + size * own_step
            if (new := problem.loss(*moved)) <= loss:
                loss, (shared, own) = new, moved
                break
        if before - loss < _LEAST_GAIN:
            break
    return loss - np.linalg.slogdet(inverses / spreads**2)[1].sum() / 2, shared, own
