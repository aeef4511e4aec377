import threading
import time
from types import SimpleNamespace

from pipeline.worker.gaps import GapWatch


def test_closing_waits_for_a_question_that_is_under_way():
    asked, answered = threading.Event(), threading.Event()

    def slow_topic(name):
        asked.set()
        time.sleep(0.5)
        answered.set()

    job = SimpleNamespace(features=SimpleNamespace(topic="features"))
    watch = GapWatch(job, SimpleNamespace(topic=slow_topic), SimpleNamespace(has_joined=True))
    was_asked = asked.wait(60)
    watch.close()
    assert was_asked and answered.is_set()
