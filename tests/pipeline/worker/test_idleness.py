from pipeline.worker.idleness import Idleness
from tests.rig import DAY, HOUR, MINUTE, SECOND, T


class Live:
    """Time that passes, with the broker asked once a second."""

    def __init__(self, job, start_ms=T):
        self.job, self.idleness, self.seconds = job, Idleness(job.job), 0
        job.now_ms = start_ms

    def wait(self, duration_ms, flowing=(), unread=0):
        job = self.job
        for _ in range(duration_ms // SECOND):
            self.seconds += 1
            job.now_ms += SECOND
            for side in flowing:
                job.send(side, {"key": f"~{job.now_ms}", "ts": job.now_ms})
            ends = {
                "features": {0: len(job.logs["features"])},
                "actions": {0: len(job.logs["actions"]) + unread},
            }
            self.idleness.update(ends, self.seconds, [job.partition], job.now_ms)


def begin(rig, **rules):
    job = rig(join=rules).claim()
    job.pass_time(T)
    job.send("features", {"key": "a", "ts": T})
    return job


def test_window_closes_on_time_when_traffic_stops(rig):
    live = Live(job := begin(rig))
    live.wait(15 * MINUTE + 29 * SECOND)
    assert job.labels() == []
    live.wait(10 * SECOND)
    assert job.labels() == [("a", 0)]


def test_only_request_of_a_job_gets_its_example(rig):
    live = Live(job := rig().claim())
    job.send("features", {"key": "a", "ts": T})
    live.wait(16 * MINUTE)
    assert job.labels() == [("a", 0)]


def test_replay_of_old_data_does_not_jump_to_today(rig):
    Live(job := begin(rig), T + 9 * DAY).wait(5 * MINUTE)
    assert T + 4 * MINUTE < job.position.actions.clock.now_ms <= T + 5 * MINUTE


def test_topics_that_are_both_quiet_are_not_called_silent(rig):
    job = begin(rig)
    job.pass_time(T + HOUR, "features")
    live = Live(job, T + DAY)
    for _ in range(60):
        live.wait(SECOND)
        assert live.idleness.silent == set()


def test_action_logger_that_is_down_for_20_minutes_causes_no_false_negative(rig):
    live = Live(job := begin(rig))
    live.wait(20 * MINUTE, flowing=["features"])
    assert (job.labels(), live.idleness.silent) == ([], {"actions"})
    job.send("actions", {"key": "a", "ts": T + MINUTE})
    live.wait(MINUTE, flowing=["features", "actions"])
    assert (job.labels(), live.idleness.silent) == ([("a", 1)], set())


def test_feature_logger_that_is_down_loses_no_action(rig):
    live = Live(job := begin(rig))
    job.send("actions", {"key": "b", "ts": T + MINUTE})
    live.wait(20 * MINUTE, flowing=["actions"])
    job.send("features", {"key": "b", "ts": T + MINUTE})
    assert job.labels() == [("a", 0), ("b", 1)]


def test_windows_are_held_no_longer_than_the_limit(rig):
    live = Live(job := begin(rig, silence_limit="20m"))
    live.wait(19 * MINUTE, flowing=["features"])
    assert job.labels() == []
    live.wait(2 * MINUTE, flowing=["features"])
    assert job.labels() == [("a", 0)]


def test_partition_without_actions_follows_the_rest_of_the_topic(rig):
    live = Live(job := begin(rig))
    live.idleness.tails_ms["actions"][1] = T + HOUR
    live.wait(16 * MINUTE, flowing=["features"])
    assert job.labels() == [("a", 0)]


def test_log_that_is_not_read_to_its_end_is_not_idle(rig):
    Live(job := begin(rig)).wait(HOUR, unread=1)
    assert job.labels() == []


def test_time_without_answers_from_the_broker_does_not_count(rig):
    live = Live(job := begin(rig))
    live.wait(MINUTE)
    live.seconds += 3600
    job.now_ms += HOUR
    live.wait(MINUTE)
    assert job.labels() == []
