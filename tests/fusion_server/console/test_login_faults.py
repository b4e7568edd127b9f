"""The login store on a disk that takes no writes, and the first password's file."""

import zipfile
from contextlib import contextmanager
from unittest import mock

import pytest

from common.errors import DamagedDatabaseError, StorageError
from fusion_server.console.access.logins import SHIFT_S, LoginStore, login_link, make_first_login
from fusion_server.console.access.users import Role
from tests.support.console import add_users, password_hash
from tests.support.scripted import make_site
from viewfuse.site.backup import back_up


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)


@contextmanager
def full_disk():
    with mock.patch(
        "fusion_server.console.access.logins.writing", side_effect=StorageError("full")
    ):
        yield


def test_a_session_that_is_held_in_memory_ends_as_a_stored_one_does(site):
    add_users(site, ada="admin", bo="operator", cy="operator", di="operator")
    now_s = [1e9]
    logins, command = LoginStore(site, "main", lambda: now_s[0]), LoginStore(site, "main")
    with full_disk():
        sessions = [logins.start_session(name) for name in ("ada", "bo", "cy", "di")]
    assert [logins.caller_of_session(s).name for s in sessions] == ["ada", "bo", "cy", "di"]
    command.set_password("bo", "another hash")
    command.remove_user("cy")
    command.add_user("cy", Role.ADMIN, password_hash())
    logins.end_session(sessions[3])
    assert [bool(logins.caller_of_session(s)) for s in sessions] == [True, False, False, False]
    now_s[0] += SHIFT_S
    assert logins.caller_of_session(sessions[0]) is None


def test_on_a_full_disk_a_link_works_once_and_a_logout_holds_and_both_are_stored_later(site):
    logins = add_users(site, ada="admin")
    session, code = logins.start_session("ada"), logins.make_link("ada", 600)
    with full_disk():
        assert logins.caller_of_session(logins.redeem_link(code)).name == "ada"
        logins.end_session(session)
        assert (logins.redeem_link(code), logins.caller_of_session(session)) == (None, None)
    logins.check()
    restarted = LoginStore(site, "main")
    assert (restarted.redeem_link(code), restarted.caller_of_session(session)) == (None, None)


@pytest.mark.parametrize("length", [0, 50, 5000])
def test_a_store_that_was_cut_short_gets_no_new_administrator(site, length):
    path = add_users(site, ada="admin").path
    data = path.read_bytes()[:length]
    path.write_bytes(data)
    for hand_out in (login_link, make_first_login):
        with pytest.raises(DamagedDatabaseError):
            hand_out(site)
    assert "damaged" in LoginStore(site, "main", strict=False).fault
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    "use",
    [
        lambda logins: logins.start_session("Admin"),
        lambda logins: logins.set_password("admin", password_hash()),
        lambda logins: logins.remove_user("admin"),
    ],
)
def test_the_first_password_leaves_the_disk_once_it_is_used_or_replaced(site, use):
    path = make_first_login(site)
    logins = add_users(site, ada="admin")
    logins.start_session("ada")
    logins.redeem_link(logins.make_link("admin", 60))
    assert path.exists()
    use(logins)
    assert not path.exists()


def test_the_first_password_is_in_no_backup(site, tmp_path):
    password = make_first_login(site).read_bytes().strip()
    back_up(site, tmp_path / "site.zip")
    with zipfile.ZipFile(tmp_path / "site.zip") as archive:
        assert "site/state/servers/main/logins.sqlite" in archive.namelist()
        assert not [name for name in archive.namelist() if password in archive.read(name)]
