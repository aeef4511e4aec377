"""Finds out which partitioner the features follow, from the newest of them."""

from contextlib import closing
from functools import partial

from pipeline.job import Job
from pipeline.kafka.inputs import Topics
from pipeline.kafka.partitioners import PARTITIONERS
from pipeline.kafka.placement import Placement
from pipeline.kafka.sampler import Sampler
from pipeline.model import Formats

_NEWEST = 40


def partitioners_that_fit(job: Job, formats: Formats, topics: Topics) -> list[str]:
    """More than one while there are too few features to tell. Raises Failure if none fits."""
    partitions, topic = topics.require("features").partitions, job.features.topic
    if partitions == 1:
        return list(PARTITIONERS)[:1]
    placement = Placement(job, formats, partitions)
    bounds = topics.cluster.bounds(topic, range(partitions)).items()
    stretches = [(partition, max(low, end - _NEWEST), end) for partition, (low, end) in bounds if low < end]
    with closing(Sampler(job.kafka)) as sampler:
        placement.see_first("features", stretches, partial(sampler.read, topic))
    return placement.features_follow()
