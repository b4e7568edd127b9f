"""Using a running server's console as a program or a browser would."""

from functools import cache

import httpx

from fusion_server.console.access.logins import LoginStore, new_token
from fusion_server.console.access.users import Role, hash_password

PASSWORD = "correct horse battery"


@cache
def password_hash():
    return hash_password(PASSWORD)


def add_users(site, **roles):
    logins = LoginStore(site, "main")
    for name, role in roles.items():
        logins.add_user(name, Role(role), password_hash())
    return logins


def console_url(site):
    return f"http://127.0.0.1:{site.read_config().servers['main'].console_port}"


def stranger(site, path="", **headers):
    """A client with no login. It follows no redirect."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    # Plain HTTP, so there are no certificates to load.
    options = {"timeout": 60, "verify": False, "trust_env": False}
    return httpx.Client(base_url=console_url(site) + path, headers=headers, **options)


def with_token(site, role, name=None, scenes=None):
    """A client of the API, whose paths leave out `/api/v1`."""
    secret = new_token()
    name = name or f"t{secret[-8:]}"
    LoginStore(site, "main").add_token(secret, name, Role(role), "test", None, scenes)
    return stranger(site, "/api/v1", authorization=f"Bearer {secret}")


def with_cookie(site, user):
    client = stranger(site)
    assert client.get(f"/login/{LoginStore(site, 'main').make_link(user, 600)}").status_code == 303
    return client
