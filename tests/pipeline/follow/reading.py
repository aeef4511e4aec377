"""Drives a follower of files as the tf.data source does, without TensorFlow."""

import gzip

from pipeline.follow.bookmark import read_bookmark
from pipeline.follow.files import FileFollower
from pipeline.records.tfrecord import read_records


def file_follower(job, position=None, shard=(0, 1), stop_at_end=False, accept_data_loss=False):
    return FileFollower(job, read_bookmark(position, shard), stop_at_end, accept_data_loss)


def steps(follower):
    """Each record that is there now, with the position after it."""
    found = []
    while stretch := follower.poll():
        with (gzip.open if stretch.compression else open)(stretch.path, "rb") as file:
            records = list(read_records(file))
        for done, record in list(enumerate(records, 1))[stretch.skip :]:
            found.append(
                (record, stretch.position if done == len(records) else stretch.opening + b"%d}" % done)
            )
    return found


def records(follower):
    return [record for record, _ in steps(follower)]
