"""Tries an exported model on simulated visits that it has never seen."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from jobs.demo.traffic import Traffic
from jobs.train.layout import Target
from jobs.train.scores import Score
from pipeline.job import Job
from pipeline.model import Subject
from pipeline.records import formats_for


def as_examples(job: Job, traffic: Traffic) -> Any:
    """The visits as a model is given them when it serves: with no outcome."""
    formats, unlabelled = formats_for(job), [Subject(b"", [0], [])]
    examples = [
        b"".join(formats.request(traffic.features(visit)).examples(b"-", 0, unlabelled)[0] or ())
        for visit in traffic.visits
    ]
    return tf.constant(examples)


def examine(job: Job, export: Path, traffic: Traffic) -> tuple[Score, Score]:
    """The model's score and the hidden rule's."""
    served = tf.saved_model.load(str(export))
    predicted = served.serve(as_examples(job, traffic))["click"].numpy().astype(np.float64)
    clicks = np.array([visit.click_ms is not None for visit in traffic.visits], np.float64)
    model, rule = (Score(Target("click", "binary", 0, 1)) for _ in range(2))
    model.add(predicted, np.ones_like(clicks), clicks)
    rule.add(np.array([visit.chance for visit in traffic.visits]), np.ones_like(clicks), clicks)
    return model, rule
