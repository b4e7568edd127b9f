import random

import pytest

from edge_node.sources.live import ServerClock


class Machine:
    """An edge whose wall clock is `wrong_s` ahead, pinging a server that is `server_s` ahead."""

    def __init__(self, wrong_s=0.0, jitter_s=0.0004, drift=0.0):
        self.true_s, self.wrong_s, self.server_s = 1.8e9, wrong_s, 0.0
        self.jitter_s, self.drift = jitter_s, drift
        self.dice = random.Random(1)
        self.clock = ServerClock(self.monotonic, lambda: self.true_s + self.wrong_s)

    def monotonic(self):
        return (self.true_s - 1.8e9) * (1 + self.drift)

    def ping(self, times=1, stuck_s=0.0):
        for _ in range(times):
            self.true_s += 0.5
            sent_s = self.monotonic()
            self.true_s += self.dice.uniform(0, self.jitter_s) + stuck_s
            answered_s = self.true_s + self.server_s
            self.true_s += self.dice.uniform(0, self.jitter_s)
            self.clock.add(sent_s, answered_s, self.monotonic())
        return self.clock.now_s() - self.true_s - self.server_s


@pytest.mark.parametrize("wrong_s", [300.0, -300.0])
def test_five_minutes_are_measured_through_100_ms_of_jitter(wrong_s):
    machine = Machine(wrong_s, jitter_s=0.1)
    assert abs(machine.ping()) < 0.05
    machine.ping(20)
    assert max(abs(machine.ping()) for _ in range(500)) < 0.01
    assert machine.clock.offset_s == pytest.approx(-wrong_s, abs=0.01)


def test_under_five_milliseconds_count_as_none():
    machine = Machine(0.003)
    machine.ping(5)
    assert machine.clock.offset_s == 0
    assert machine.clock.now_s() == pytest.approx(machine.true_s + 0.003, abs=1e-6)


@pytest.mark.parametrize("step_s", [3600.0, -3600.0, 0.2])
def test_a_step_of_the_servers_clock_is_followed_at_the_next_ping(step_s):
    machine = Machine()
    machine.ping(100)
    machine.server_s = step_s
    assert abs(machine.ping()) < 0.001


def test_a_step_of_the_edges_own_clock_moves_nothing():
    machine = Machine()
    machine.ping(10)
    machine.wrong_s = 3600.0
    assert abs(machine.ping(0)) < 0.001
    assert abs(machine.ping()) < 0.001
    assert machine.clock.offset_s == pytest.approx(-3600, abs=0.001)


def test_pings_that_wait_in_a_queue_move_nothing():
    machine = Machine(300.0)
    machine.ping(10)
    assert abs(machine.ping(10, stuck_s=1.0)) < 0.001


def test_a_crystal_that_drifts_is_followed():
    assert abs(Machine(300.0, drift=2e-4).ping(10_000)) < 0.002
