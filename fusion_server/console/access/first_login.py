"""The first login to a console, and one-time links for users who lost their password."""

from pathlib import Path

from common.config.folder import Site, load_config
from common.errors import InputError
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.passwords import hash_password, random_password
from fusion_server.console.access.users import FIRST_PASSWORD_FILE, FIRST_USER, Role

LINK_VALID_S = 15 * 60


def make_first_login(site: Site) -> Path | None:
    """Give each server that has no user an administrator with a random password.

    Returns the owner-only file that holds the password, or None if every server had users. The
    file is deleted when the password is first used or changed.
    """
    servers = [LoginStore(site, server) for server in site.read_config().servers]
    empty = [logins for logins in servers if not logins.users()]
    if not empty:
        return None
    password = random_password()
    site.write_secret(FIRST_PASSWORD_FILE, password)
    password_hash = hash_password(password)
    for logins in empty:
        logins.add_user(FIRST_USER, Role.ADMIN, password_hash)
    return site.secret_path(FIRST_PASSWORD_FILE)


def login_link(
    site: Site, server: str | None = None, user: str | None = None, valid_s: float = LINK_VALID_S
) -> str:
    """An address that logs in once: as `user`, or as the oldest administrator.

    A server without users gets an administrator who has no password.
    """
    config = load_config(site).config
    logins = LoginStore(site, config.server_name(server))
    if user is None:
        users = logins.users() or [logins.add_user(FIRST_USER, Role.ADMIN, None)]
        user = min(users, key=lambda each: (each.role is not Role.ADMIN, each.created_s)).name
    elif logins.user(user) is None:
        raise InputError(
            f'Server "{logins.server}" has no user of that name. See `viewfuse user list`.'
        )
    code = logins.make_link(user, valid_s)
    return f"{config.servers[logins.server].console_link}/login/{code}"
