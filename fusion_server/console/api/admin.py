"""Administration: notification targets, the audit trail, users, tokens and one's own login."""

from dataclasses import asdict, dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from common.config.folder import load_config
from common.errors import InputError
from fusion_server.console.access.logins import new_token
from fusion_server.console.access.users import (
    MAX_TOKEN_DAYS,
    Caller,
    Role,
    SceneLimit,
    Token,
    User,
    checked_limit,
    described_limit,
    described_rights,
    hash_password,
    name_key,
)
from fusion_server.console.context import Admin, Anyone, Console, ConsoleContext
from fusion_server.console.limits import limits_itself
from fusion_server.console.schemas import Schema
from fusion_server.store.queries import MAX_PAGE
from fusion_server.store.records import AuditEntry, TargetState

audit_router = APIRouter(tags=["Notifications and audit"])


class TargetTest(Schema):
    """The outcome of a test notice."""

    delivered: bool
    error: str
    """Why it was not delivered."""


@audit_router.get("/targets")
def list_targets(console: Console, _: Admin) -> list[TargetState]:
    """The webhooks and MQTT brokers in the config, and how delivery to each goes."""
    return console.events.targets()


@audit_router.post("/targets/{target}/test")
def test_target(target: str, console: Console, admin: Admin) -> TargetTest:
    """Send a test notice now, and wait for the outcome."""
    error = console.events.test_target(target, admin.name)
    return TargetTest(delivered=not error, error=error)


@audit_router.get("/audit")
def list_audit_entries(
    console: Console,
    _: Admin,
    scene: str | None = None,
    event: str | None = None,
    before: Annotated[int | None, Query(description="An entry's number, for older ones")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
) -> list[AuditEntry]:
    """Who did what, the newest first."""
    return console.store.audit_trail(scene=scene, event=event, before=before, limit=limit)


router = APIRouter(tags=["Access"])


class NewPassword(Schema):
    """A new password."""

    password: str
    """10 to 256 characters."""


class OwnPassword(NewPassword):
    """A new password, with the current one."""

    current: str = ""


class NewRole(Schema):
    """A user's new role."""

    role: Role


class NewLimit(Schema):
    """The scenes of a user or token."""

    scenes: list[str] | None
    """An operator's only scenes. Null stands for all."""


class NewUser(NewPassword):
    """A user to add."""

    name: str
    role: Role = Role.OPERATOR
    scenes: list[str] | None = None
    """An operator's only scenes. Null stands for all."""


class NewToken(Schema):
    """A token to make."""

    name: str
    role: Role = Role.OPERATOR
    scenes: list[str] | None = None
    """An operator's only scenes. Null stands for all."""
    days: int | None = Field(None, ge=1, le=MAX_TOKEN_DAYS)
    """How long it is valid. If null, until it is revoked."""


@dataclass(frozen=True, slots=True)
class MadeToken(Token):
    """A new token. `secret` is given this once, and is not stored."""

    secret: str


@router.get("/session")
@limits_itself
async def get_session(caller: Anyone) -> Caller:
    """Whose login or token this is."""
    return caller


@router.delete("/session", status_code=204)
@limits_itself
def log_out(console: Console, caller: Anyone, request: Request, response: Response) -> None:
    _must_be_a_user(caller)
    console.logins.end_session(console.cookies.session(request))
    console.cookies.log_out(request, response)
    console.audit(caller.name, "logged out")


@router.post("/session/renewal")
@limits_itself
def renew_session(console: Console, caller: Anyone, request: Request, response: Response) -> Caller:
    """Prolong the login of an operator who is among the server's `wall_users`, and no other."""
    if caller.is_token or caller.role is Role.ADMIN:
        return caller
    server = load_config(console.site).config.servers.get(console.logins.server)
    if not server or name_key(caller.name) not in map(name_key, server.wall_users):
        return caller
    session = console.cookies.session(request)
    console.logins.extend_session(session)
    console.cookies.log_in(request, response, caller.name, session)
    return console.logins.caller_of_session(session) or caller


@router.put("/session/password", status_code=204)
@limits_itself
async def change_own_password(
    new: OwnPassword, console: Console, caller: Anyone, request: Request
) -> None:
    """It ends the user's other logins."""
    _must_be_a_user(caller)
    user = console.logins.user(caller.name)
    must_know = user is None or user.has_password
    if must_know and not await console.throttle.admits(request, caller.name, new.current):
        raise InputError("The current password is wrong.")

    def change() -> None:
        session = console.cookies.session(request)
        console.logins.set_password(caller.name, hash_password(new.password), keep_session=session)
        console.audit(caller.name, "changed a password", detail=caller.name)

    await run_in_threadpool(change)


@router.get("/users")
def list_users(console: Console, _: Admin) -> list[User]:
    return console.logins.users()


@router.post("/users", status_code=201)
def add_user(new: NewUser, console: Console, admin: Admin) -> User:
    limit = _limit(console, new.scenes)
    user = console.logins.add_user(new.name, new.role, hash_password(new.password), limit)
    console.audit(admin.name, "added a user", detail=described_rights(user.name, user.role, limit))
    return user


@router.put("/users/{user}/scenes")
def limit_user(user: str, new: NewLimit, console: Console, admin: Admin) -> User:
    """Limit an operator to some scenes, from their next request on."""
    changed = console.logins.limit_user(user, _limit(console, new.scenes))
    detail = f"{changed.name}: {described_limit(changed.scenes)}"
    console.audit(admin.name, "changed a user's scenes", detail=detail)
    return changed


@router.put("/users/{user}/role")
def set_role(user: str, new: NewRole, console: Console, admin: Admin) -> User:
    """It holds from the user's next request. The last administrator stays one."""
    changed = console.logins.set_role(user, new.role)
    console.audit(admin.name, "changed a role", detail=f"{changed.name}, {changed.role}")
    return changed


@router.put("/users/{user}/password", status_code=204)
def set_password(user: str, new: NewPassword, console: Console, admin: Admin) -> None:
    """It ends the user's logins."""
    console.logins.set_password(user, hash_password(new.password))
    console.audit(admin.name, "changed a password", detail=user)


@router.delete("/users/{user}", status_code=204)
def remove_user(user: str, console: Console, admin: Admin) -> None:
    """It ends the user's logins. The last administrator cannot be removed."""
    console.logins.remove_user(user)
    console.audit(admin.name, "removed a user", detail=user)


@router.get("/tokens")
def list_tokens(console: Console, _: Admin) -> list[Token]:
    return console.logins.tokens()


@router.post("/tokens", status_code=201)
def add_token(new: NewToken, console: Console, admin: Admin) -> MadeToken:
    secret, limit = new_token(), _limit(console, new.scenes)
    token = console.logins.add_token(secret, new.name, new.role, admin.name, new.days, limit)
    console.audit(
        admin.name, "made a token", detail=described_rights(token.name, token.role, limit)
    )
    return MadeToken(**asdict(token), secret=secret)


@router.put("/tokens/{token}/scenes")
def limit_token(token: str, new: NewLimit, console: Console, admin: Admin) -> Token:
    """Limit an operator's token to some scenes."""
    changed = console.logins.limit_token(token, _limit(console, new.scenes))
    detail = f"{changed.name}: {described_limit(changed.scenes)}"
    console.audit(admin.name, "changed a token's scenes", detail=detail)
    return changed


@router.delete("/tokens/{token}", status_code=204)
def revoke_token(token: str, console: Console, admin: Admin) -> None:
    console.logins.revoke_token(token)
    console.audit(admin.name, "revoked a token", detail=token)


def _limit(console: ConsoleContext, scenes: list[str] | None) -> SceneLimit:
    """A limit may name the scenes of the site's other servers, as one made by command does."""
    return (
        None if scenes is None else checked_limit(scenes, load_config(console.site).config.scenes)
    )


def _must_be_a_user(caller: Caller) -> None:
    if caller.is_token:
        raise InputError("A token has no login or password. Revoke it to end it.")
