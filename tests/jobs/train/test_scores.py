import math

import numpy as np
import pytest

from jobs.train.layout import Target
from jobs.train.scores import Score


def scored(*rows, kind="binary"):
    """Each row is a prediction, the subjects that it stands for, and the sum of their labels."""
    score = Score(Target("label", kind, 0.5, 1))
    score.add(*np.array(rows, np.float64).T)
    return score


def test_auc_and_log_loss_match_their_definitions():
    draw = np.random.default_rng(0)
    chances = draw.random(500)
    labels = draw.random(500) < chances
    score = scored(*zip(chances, np.ones(500), labels, strict=True))
    assert score.auc == pytest.approx((chances[labels, None] > chances[~labels]).mean(), abs=1e-3)
    assert score.loss == pytest.approx(-np.log(np.where(labels, chances, 1 - chances)).mean())


def test_weighted_and_corrected_examples_score_as_the_subjects_that_they_stand_for():
    plain = scored((0.2, 1, 0), (0.2, 1, 0), (0.2, 1, 1), (0.7, 1, 1), (0.9, 1, 0))
    written = scored((0.2, 3, 0), (0.2, 0, 1), (0.7, 1, 1), (0.9, 1, 0))
    for name in ("auc", "loss", "predicted", "observed"):
        assert getattr(written, name) == pytest.approx(getattr(plain, name))


def test_error_of_a_number_is_weighted():
    assert scored((1, 3, 0), (1, 1, 4), kind="number").loss == pytest.approx(math.sqrt((3 + 9) / 4))


def test_label_with_no_positive_has_no_auc_or_calibration():
    assert str(scored((0.0, 1, 0))).startswith("label: AUC n/a, log loss 0.0000, calibration n/a")
