import json
import zlib

import pytest

from pipeline.errors import Failure
from pipeline.kafka.partitioners import murmur2
from pipeline.kafka.placement import Placement
from pipeline.model import Record
from pipeline.records import formats_for
from tests.rig import T, make_job


def watch(folder, features, actions, count=3000, partitions=2):
    job = make_job(folder)
    placement = Placement(job, formats_for(job), partitions)
    for number in range(count):
        key = f"request-{number * 7919}"
        record = Record(number, None, None, json.dumps({"key": key, "ts": T}).encode())
        for side, place in (("features", features), ("actions", actions)):
            placement.see(side, place(key.encode(), number) % partitions, [record])


def own(key, _):
    return zlib.adler32(key) >> 3


def test_partitioner_of_the_users_own_passes_where_both_logs_follow_it(tmp_path):
    watch(tmp_path, own, own)
    with pytest.raises(Failure, match="actions are not in their request's partition"):
        watch(tmp_path, own, lambda key, _: own(key, _) >> 1)


def test_stray_records_do_not_stop_a_job_but_a_stream_of_them_does(tmp_path):
    def java(key, _):
        return murmur2(key)

    watch(tmp_path, java, lambda key, number: murmur2(key) + (number % 50 == 0))
    with pytest.raises(Failure, match="Set route = true"):
        watch(tmp_path, java, lambda key, number: murmur2(key) + (number > 2000 and number % 5 == 0))
