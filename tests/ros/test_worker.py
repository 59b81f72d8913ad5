import queue
import threading
import time

import pytest

from uw_recon_ros.ros.worker import Worker


class BlockedWorker(Worker):
    """Its first job runs until `resume_event` is set."""

    def __init__(self, capacity):
        self.resume_event, self.dropped_jobs = threading.Event(), []
        self.processed_jobs = queue.Queue()
        super().__init__("test", self.process_job, self.dropped_jobs.append, capacity)
        self.submit_job("blocking")
        assert self.processed_jobs.get(timeout=60) == "blocking"

    def process_job(self, job):
        self.processed_jobs.put(job)
        self.resume_event.wait()


def test_job_is_dropped_once_it_has_waited_a_second():
    worker = BlockedWorker(capacity=2)
    worker.submit_job("stale")
    time.sleep(1.05)
    worker.submit_job("recent")
    worker.resume_event.set()
    assert worker.processed_jobs.get(timeout=60) == "recent"
    assert worker.dropped_jobs == ["stale"]
    worker.stop()


@pytest.mark.parametrize(("extra_capacity", "expected_drops"), [(0, [0, 1, 2]), (2, [0])])
def test_full_queue_drops_its_oldest_jobs(extra_capacity, expected_drops):
    worker = BlockedWorker(capacity=2)
    for job in range(4):
        worker.submit_job(job, extra_capacity=2)
    worker.submit_job(4, extra_capacity)
    assert worker.dropped_jobs == expected_drops
    worker.resume_event.set()
    worker.stop()
