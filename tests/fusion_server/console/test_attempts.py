from fusion_server.console.access.throttle import (
    MAX_KEYS,
    PER_NAME,
    PER_SOURCE,
    WINDOW_S,
    Attempt,
    AttemptLimiter,
)


def allowed(attempts, many, now_s=0.0):
    return sum(not attempts.begin(attempt, now_s) for attempt in many)


def test_a_name_waits_out_the_window_after_its_failures():
    attempts, guess = AttemptLimiter(), Attempt("ada", True, "a")
    assert allowed(attempts, [guess] * 100) == PER_SOURCE
    assert attempts.begin(guess, 100.0) == WINDOW_S - 100
    assert attempts.begin(guess, WINDOW_S) == 0


def test_logins_that_succeed_are_not_limited():
    attempts, login = AttemptLimiter(), Attempt("ada", True, "a")
    for _ in range(100):
        assert attempts.begin(login, 0.0) == 0
        attempts.succeeded(login)


def test_behind_one_address_failures_lock_out_neither_others_nor_a_known_browser():
    attempts = AttemptLimiter()
    allowed(attempts, [Attempt("ada", True, "proxy")] * 100)
    assert attempts.begin(Attempt("night", True, "proxy"), 0.0) == 0
    assert attempts.begin(Attempt("ada", True, "proxy", browser="hers"), 0.0) == 0
    assert attempts.begin(Attempt("ada", True, "elsewhere"), 0.0) == 0


def test_many_addresses_share_one_limit_whether_or_not_the_name_exists():
    for exists in (True, False):
        guesses = [Attempt("ada", exists, str(n)) for n in range(100)]
        assert allowed(AttemptLimiter(), guesses) == PER_NAME


def test_invented_names_take_bounded_memory_and_do_not_reset_a_real_one():
    attempts = AttemptLimiter()
    allowed(attempts, [Attempt("ada", True, str(n)) for n in range(PER_NAME)])
    allowed(attempts, [Attempt(str(n), False, str(n)) for n in range(5 * MAX_KEYS)])
    assert len(attempts) <= 2 * MAX_KEYS + 1
    assert attempts.begin(Attempt("ada", True, "new"), 1.0) > 0
