"""AUC, log loss and calibration in constant memory, as if no negative were sampled out and no action late."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jobs.train.layout import Target

_BINS = 4096
_MAX_LOGIT = 16.0


class Scored(NamedTuple):
    """Each is [rows, labels]. The last two are as in `Outcomes`."""

    predictions: Any
    subjects: Any
    totals: Any


class Score:
    """Of one label. A correction moves one subject from the negatives to the positives."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.subjects = self._predicted = self._observed = self._loss = 0.0
        self._positives, self._negatives = np.zeros(_BINS), np.zeros(_BINS)

    def add(self, predictions: Any, subjects: Any, totals: Any) -> None:
        self.subjects += subjects.sum()
        self._predicted += subjects @ predictions
        self._observed += totals.sum()
        if self.target.kind != "binary":
            labels = np.divide(totals, subjects, out=np.zeros_like(totals), where=subjects > 0)
            self._loss += subjects @ (predictions - labels) ** 2
            return
        least = math.exp(-_MAX_LOGIT)
        logits = np.log(np.maximum(predictions, least)) - np.log(np.maximum(1 - predictions, least))
        self._loss += subjects @ np.logaddexp(0, logits) - totals @ logits
        bins = np.rint((logits + _MAX_LOGIT) / (2 * _MAX_LOGIT) * (_BINS - 1)).astype(int)
        self._positives += np.bincount(bins, totals, _BINS)
        self._negatives += np.bincount(bins, subjects - totals, _BINS)

    @property
    def predicted(self) -> float:
        return _ratio(self._predicted, self.subjects)

    @property
    def observed(self) -> float:
        return _ratio(self._observed, self.subjects)

    @property
    def loss(self) -> float:
        """The log loss of a label that is 0 or 1, and the root of the mean squared error of any other."""
        mean = _ratio(self._loss, self.subjects)
        return mean if self.target.kind == "binary" else math.sqrt(mean)

    @property
    def auc(self) -> float:
        below = np.cumsum(self._negatives) - self._negatives / 2
        pairs = self._positives.sum() * self._negatives.sum()
        return float(np.clip(_ratio(float(self._positives @ below), max(pairs, 0)), 0, 1))

    def __str__(self) -> str:
        if self.target.kind == "binary":
            fit = f"AUC {_shown(self.auc, '.3f')}, log loss {_shown(self.loss, '.4f')}"
        else:
            fit = f"RMSE {_shown(self.loss, '.4g')}"
        calibration = _shown(_ratio(self._predicted, self._observed), ".2f")
        means = f"predicted {_shown(self.predicted, '.4g')}, observed {_shown(self.observed, '.4g')}"
        return f"{self.target.name}: {fit}, calibration {calibration} ({means})"


class Scores:
    def __init__(self, targets: Sequence[Target]) -> None:
        self.labels = {target.name: Score(target) for target in targets}
        self.examples = 0

    def add(self, scored: Scored, examples: int) -> None:
        self.examples += examples
        for index, score in enumerate(self.labels.values()):
            score.add(*(part[:, index] for part in scored))

    def __str__(self) -> str:
        return "; ".join(map(str, self.labels.values()))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _shown(value: float, form: str) -> str:
    return "n/a" if math.isnan(value) else format(value, form)
