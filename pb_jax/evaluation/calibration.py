"""Makes a model's confidence the chance that it is right, by one temperature on the odds of the likeliest class.

Confidence below a half stays as it is, so the likeliest class remains the likeliest.
"""

import numpy as np

from pb_jax.scenes.scene import Scene
from pb_jax.system import mapped

_STEP, BINS = 0.125, 136  # of the logarithm of the odds, up to the greatest that float32 tells from certainty
_TEMPERATURES = np.geomspace(0.25, 4, 161)
_LEAST_POINTS = 100  # right ones, and wrong ones; fewer give no reliable temperature


def calibrated(confidence: np.ndarray, temperature: float) -> np.ndarray:
    """Return the chance [n] that each point is right, from the network's `confidence` [n]."""
    if temperature == 1:
        return confidence
    return np.where(confidence > 0.5, 1 / (1 + np.exp(_log_odds(confidence) / -temperature)), confidence)


def calibrated_probabilities(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Return `probabilities` [n, classes] with the greatest of each row calibrated, and the others scaled to fit."""
    if temperature == 1:
        return probabilities
    likeliest = np.arange(probabilities.shape[1])[None] == probabilities.argmax(axis=1)[:, None]
    sure = calibrated(probabilities.max(axis=1, keepdims=True), temperature)
    others = np.where(likeliest, 0, np.maximum(probabilities, 1e-30))
    return np.where(likeliest, sure, others / others.sum(axis=1, keepdims=True) * (1 - sure))


def outcomes(scene: Scene, labels: np.ndarray, confidence: np.ndarray, classes: int) -> np.ndarray:
    """Count a scene's wrong and right raw points [2, BINS] by their cells' `confidence` [M] in their `labels` [M].

    Only points that are labelled with exactly one of the `classes` count.
    """
    counts = np.zeros(2 * BINS, np.int64)
    for raw in scene.raw_chunks():
        predicted, sure = mapped.gather(labels, raw["cell"]), mapped.gather(confidence, raw["cell"])
        scored = (predicted >= 0) & (raw["label"] >= 0) & (raw["label"] < classes) & (sure > 0.5)
        bins = (_log_odds(sure[scored]) / _STEP).astype(int) + BINS * (predicted == raw["label"])[scored]
        counts += np.bincount(bins, minlength=2 * BINS)
    return counts.reshape(2, BINS)


def fitted_temperature(counts: np.ndarray) -> float:
    """Return the temperature under which the `outcomes` [2, BINS] are likeliest."""
    if counts.sum(axis=1).min() < _LEAST_POINTS:
        return 1.0
    log_odds = np.outer(1 / _TEMPERATURES, (np.arange(BINS) + 0.5) * _STEP)
    surprise = np.logaddexp(0, log_odds) @ counts[0] + np.logaddexp(0, -log_odds) @ counts[1]
    return round(float(_TEMPERATURES[surprise.argmin()]), 3)


def _log_odds(confidence: np.ndarray) -> np.ndarray:
    sure = confidence.clip(0.5, 1 - 2**-24)
    return np.log(sure / (1 - sure))
