import hashlib
import sqlite3
import stat
from contextlib import closing

import pytest

from common.config.folder import Site
from common.errors import DamagedDatabaseError, InputError
from fusion_server.console.access.logins import MAX_PASSES, SHIFT_S, LoginStore, new_token
from fusion_server.console.access.users import Role, hash_password, matches
from tests.support.console import PASSWORD, password_hash


class Clock:
    now_s = 1_000_000.0

    def __call__(self):
        return self.now_s


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def logins(tmp_path, clock):
    logins = LoginStore(Site(tmp_path), "main", clock)
    logins.add_user("Ada", Role.ADMIN, password_hash())
    logins.add_user("night", Role.OPERATOR, None)
    return logins


def test_a_hash_is_scrypt_with_its_own_salt():
    name, n, r, p, salt, derived = hash_password(PASSWORD).split("$")
    cost = {"n": int(n), "r": int(r), "p": int(p), "maxmem": 2**27, "dklen": 32}
    assert name == "scrypt"
    assert derived == hashlib.scrypt(PASSWORD.encode(), salt=bytes.fromhex(salt), **cost).hex()
    assert salt not in password_hash()


def test_an_accent_matches_however_the_keyboard_composed_it():
    assert matches("cafe\u0301 au lait", hash_password("caf\u00e9 au lait"))


def test_a_short_password_is_refused():
    with pytest.raises(InputError, match="10 to 256"):
        hash_password("too short")


def test_only_the_right_password_of_a_user_who_has_one_matches(logins):
    assert logins.password_matches(" ADA ", PASSWORD)
    assert not logins.password_matches("Ada", PASSWORD.upper())
    assert not logins.password_matches("night", "")
    assert not logins.password_matches("nobody\ud800", PASSWORD)


def test_the_file_is_its_owners_alone_and_holds_no_secret(logins):
    token = new_token()
    logins.add_token(token, "reports", Role.OPERATOR, "Ada", None)
    secrets = PASSWORD, token, logins.start_session("Ada"), logins.make_link("Ada", 60)
    assert stat.S_IMODE(logins.path.stat().st_mode) == 0o600
    assert not [secret for secret in secrets if secret.encode() in logins.path.read_bytes()]


def test_a_session_survives_a_restart_and_ends_after_a_shift(logins, tmp_path, clock):
    session = logins.start_session("ada")
    clock.now_s += 12 * 3600
    restarted = LoginStore(Site(tmp_path), "main", clock)
    assert restarted.caller_of_session(session).name == "Ada"
    clock.now_s += SHIFT_S - 12 * 3600
    assert restarted.caller_of_session(session) is None


def test_a_link_works_once_and_not_late_and_is_no_session(logins, clock):
    code, late = logins.make_link("night", 60), logins.make_link("night", 60)
    assert logins.caller_of_session(code) is None
    session = logins.redeem_link(code)
    assert logins.caller_of_session(session).role is Role.OPERATOR
    assert logins.redeem_link(code) is None
    assert logins.redeem_link(session) is None
    clock.now_s += 60
    assert logins.redeem_link(late) is None


def test_a_new_password_ends_other_sessions_and_links(logins):
    own, other, link = *map(logins.start_session, ["Ada"] * 2), logins.make_link("Ada", 60)
    logins.set_password("Ada", password_hash(), keep_session=own)
    assert logins.caller_of_session(own)
    assert logins.caller_of_session(other) is None
    assert logins.redeem_link(link) is None


def test_a_session_follows_its_users_role_and_does_not_pass_to_a_namesake(logins):
    session = logins.start_session("night")
    logins.set_role("night", Role.ADMIN)
    assert logins.caller_of_session(session).role is Role.ADMIN
    logins.remove_user("night")
    logins.add_user("night", Role.ADMIN, None)
    assert logins.caller_of_session(session) is None


def test_one_user_has_a_bounded_number_of_sessions(logins):
    others = logins.start_session("night")
    oldest, *newer = (logins.start_session("Ada") for _ in range(MAX_PASSES + 1))
    assert logins.caller_of_session(oldest) is None
    assert all(map(logins.caller_of_session, [*newer, others]))


def test_a_token_ends_when_it_expires_or_is_revoked(logins, clock):
    logins.add_token("first", "day", Role.ADMIN, "Ada", 1)
    logins.add_token("second", "ever", Role.OPERATOR, "Ada", None)
    assert logins.caller_of_token("first").name == "token:day"
    clock.now_s += 86400
    assert logins.caller_of_token("first") is None
    assert logins.caller_of_token("second").role is Role.OPERATOR
    logins.revoke_token("EVER")
    assert logins.caller_of_token("second") is None


def test_the_last_administrator_stays(logins):
    with pytest.raises(InputError, match="only administrator"):
        logins.remove_user("Ada")
    with pytest.raises(InputError, match="only administrator"):
        logins.set_role("Ada", Role.OPERATOR)


@pytest.mark.parametrize("name", ["", "ADA", "token:x", "<b>", "=1+1", "a/b", "a\nb", "x" * 65])
def test_a_name_that_could_mislead_is_refused(logins, name):
    with pytest.raises(InputError):
        logins.add_user(name, Role.OPERATOR, None)


def test_a_newer_or_damaged_file_is_named_and_left_alone(logins, tmp_path):
    with closing(sqlite3.connect(logins.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer viewfuse"):
        LoginStore(Site(tmp_path), "main")
    logins.path.write_bytes(b"not a database" * 100)
    with pytest.raises(DamagedDatabaseError, match="damaged"):
        LoginStore(Site(tmp_path), "main")
    assert logins.path.read_bytes() == b"not a database" * 100
