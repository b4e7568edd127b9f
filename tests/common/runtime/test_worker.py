import sys
import threading
import time

import pytest

from common.runtime.process import Watchdog
from common.runtime.worker import Backoff, Worker, repeating, timed, worker_faults
from tests.support.processes import eventually


def test_a_delay_grows_to_its_limit_and_starts_again_after_a_reset():
    backoff = Backoff(1.0, 5.0)
    assert [backoff.fail() for _ in range(5)] == [1, 2, 4, 5, 5]
    assert backoff.delay_s(10**9) == 5
    backoff.reset()
    assert backoff.fail() == 1


@pytest.mark.parametrize("fail", [lambda: {}["s3cret"], lambda: sys.exit("s3cret")])
def test_work_that_raises_starts_again_and_shows_a_fault_without_the_text(fail, caplog):
    resumed, done = threading.Event(), threading.Event()
    steps = iter([fail, lambda: (resumed.set(), done.wait())])
    worker = Worker("sums", lambda: next(steps)())
    worker.start()
    assert resumed.wait(30)
    assert "The worker for sums hit an unexpected" in worker_faults()
    assert "s3cret" not in worker.fault
    assert "Traceback" in caplog.text
    done.set()
    worker.finish(30)
    assert "sums" not in worker_faults()


def test_a_failing_step_stops_no_later_one_and_is_logged_once(caplog):
    steps = []

    def step():
        steps.append(1)
        raise ZeroDivisionError

    with repeating("division", 0.001, step):
        eventually(lambda: len(steps) > 3, "more steps")
        assert "ZeroDivisionError" in worker_faults()
    assert caplog.text.count("the worker for division failed") == 1


def test_a_worker_with_a_failure_handler_is_not_restarted():
    failures = []
    worker = Worker("once", lambda: 1 / 0, on_failure=failures.append)
    worker.start()
    worker.join(30)
    assert not worker.is_alive()
    assert [type(failure) for failure in failures] == [ZeroDivisionError]


def test_the_making_of_an_item_is_timed_and_its_use_is_not():
    hung = []

    def note():
        time.sleep(0.002)
        hung.append(worker.hung)

    def work():
        for _ in timed(note() for _ in range(2)):
            note()
        note()

    worker = Worker("items", work, timeout_s=0)
    worker.start()
    worker.join(30)
    assert hung == [True, False, True, False, False]


def test_the_watchdog_finds_a_hung_task_and_lets_a_worker_wait_for_work():
    begin, release, dog = threading.Event(), threading.Event(), Watchdog()

    def work():
        begin.wait()
        with worker.task():
            release.wait()

    worker = Worker("a slow job", work, timeout_s=0)
    worker.start()
    try:
        assert not any(dog.check() for _ in range(6))
        begin.set()
        eventually(lambda: worker.hung, "the task is overdue")
        *early, last = [dog.check() for _ in range(5)]
        assert not any(early)
        assert "a slow job has hung" in last
    finally:
        begin.set()
        release.set()
        worker.finish(30)
