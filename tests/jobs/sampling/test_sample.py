from itertools import count

from jobs.sampling.sample import Limit, take_both
from jobs.sampling.sources import Stretch
from pipeline.model import SIDES, Record


class GrowingLog:
    """It has gained a record each time that anyone looks at either log."""

    side_by_side = True

    def __init__(self, looks):
        self._looks = looks

    def stretches(self, from_ms):
        end = next(self._looks)
        return [Stretch("", 0, lambda: (Record(offset, offset, None, b"") for offset in range(end)))]


def test_no_sampled_action_is_newer_than_the_sample_of_live_features():
    log = GrowingLog(count(10))
    samples = take_both(
        dict.fromkeys(SIDES, log),
        dict.fromkeys(SIDES, lambda record: (record.timestamp_ms, None)),
        dict.fromkeys(SIDES, Limit.of(100, 100)),
    )
    assert samples["actions"].times_ms[-1] < samples["features"].times_ms[-1]
