"""`viewfuse user`, `viewfuse token` and `viewfuse login-link`, on a site with two servers."""

import stat

import pytest
from typer.testing import CliRunner

from common.config.folder import Site, read_password
from common.errors import InputError
from fusion_server.console.access.logins import LoginStore, make_first_login
from fusion_server.console.access.users import Role
from tests.support.console import PASSWORD, stranger
from tests.support.processes import viewfuse
from tests.support.scripted import make_site, serving
from viewfuse.cli.main import app
from viewfuse.site.editing import create_site


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    create_site(site, {"servers": {"east": {}, "west": {"console_url": "https://west.example/vf"}}})
    return site


@pytest.fixture
def password_file(tmp_path):
    (tmp_path / "pw").write_text(f"{PASSWORD}\r\n")
    return tmp_path / "pw"


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def test_the_first_password_is_random_private_and_opens_every_server(site):
    path = make_first_login(site)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    password = read_password(path)
    assert all(
        LoginStore(site, name).password_matches("admin", password) for name in ("east", "west")
    )
    assert make_first_login(site) is None
    LoginStore(site, "west").path.unlink()
    assert read_password(make_first_login(site)) != password


def test_a_change_goes_to_every_server_or_to_the_one_that_is_named(site, password_file):
    run("user", "add", site.folder, "night", "--password-file", password_file)
    run("user", "role", site.folder, "Night", "ADMIN", "--server", "west")
    assert [line.split()[:3] for line in run("user", "list", site.folder).splitlines()[1:]] == [
        ["east", "night", "operator"],
        ["west", "night", "admin"],
    ]
    with pytest.raises(InputError, match="only administrator"):
        run("user", "remove", site.folder, "night")
    assert LoginStore(site, "east").password_matches("night", PASSWORD), "no server was changed"


def test_one_token_opens_every_server_until_it_is_revoked(site):
    secret = run("token", "add", site.folder, "reports", "--days", 30)
    servers = [LoginStore(site, name) for name in ("east", "west")]
    assert [each.caller_of_token(secret).role for each in servers] == [Role.OPERATOR] * 2
    assert secret not in run("token", "list", site.folder)
    run("token", "revoke", site.folder, "reports")
    assert [each.caller_of_token(secret) for each in servers] == [None, None]


def test_a_link_is_for_one_server_at_its_public_address(site):
    with pytest.raises(InputError, match="--server"):
        run("login-link", site.folder)
    address, _, code = run("login-link", site.folder, "--server", "west").rpartition("/")
    assert address == "https://west.example/vf/login"
    assert LoginStore(site, "east").redeem_link(code) is None
    assert LoginStore(site, "west").redeem_link(code)


def test_with_no_terminal_and_no_file_there_is_no_default_password(site):
    with pytest.raises(InputError, match="--password-file"):
        run("user", "add", site.folder, "night")
    assert run("user", "list", site.folder) == "There are no users."


def test_the_commands_work_while_the_server_runs_and_a_login_survives_kill_9(tmp_path):
    site = make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)
    browser = stranger(site)
    with serving(site) as server:
        browser.get(viewfuse("login-link", site.folder, check=True).stdout.strip())
        token = run("token", "add", site.folder, "reports")
        program = stranger(site, authorization=f"Bearer {token}")
        assert program.get("/api/v1/status").status_code == 200
        server.process.kill()
    with serving(site):
        trail = browser.get("/api/v1/audit").json()
    assert [(entry["who"].partition(":")[0], entry["action"]) for entry in trail[::-1]] == [
        ("shell", "added a user"),
        ("shell", "made a login link"),
        ("admin", "logged in"),
        ("shell", "made a token"),
    ]
