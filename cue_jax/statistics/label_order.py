"""Notices integer labels that count the classes in another order than the model."""

import numpy as np
import scipy.optimize


def better_order(predicted: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, float] | None:
    """The class that each label seems to mean and the accuracy then, if that is far above the accuracy now."""
    agreement = np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)
    order = scipy.optimize.linear_sum_assignment(agreement + np.eye(classes) / (2 * classes), maximize=True)[1]
    now, then = np.trace(agreement) / len(labels), agreement[np.arange(classes), order].sum() / len(labels)
    # The second bound keeps chance alone from raising the alarm on a few rows.
    return (order, float(then)) if then - now > max(0.2, 2 / np.sqrt(len(labels))) else None
