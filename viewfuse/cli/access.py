"""`viewfuse user`, `viewfuse token` and `viewfuse login-link`: who may use the console."""

import getpass
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.config.folder import Site, load_config, read_password
from common.errors import InputError
from fusion_server.console.access.users import MAX_TOKEN_DAYS, Role
from viewfuse.cli.site_options import ServerName, SiteFolder

if TYPE_CHECKING:
    from viewfuse.site.access import SiteAccess

UserName = Annotated[str, typer.Argument(metavar="NAME", help="The user's name.")]
TokenName = Annotated[str, typer.Argument(metavar="NAME", help="A name for the token.")]
OneServer = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this server. Default: all servers.")
]
RoleOption = Annotated[Role, typer.Option(case_sensitive=False, help="An admin may do everything.")]
SceneOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Limit an operator to this scene. It may be repeated."),
]
SceneNames = Annotated[
    list[str] | None, typer.Argument(metavar="[SCENE]...", help="The only scenes allowed.")
]
AllScenes = Annotated[bool, typer.Option("--all", help="Allow all scenes, later ones too.")]
OwnPasswordFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A file with the password. Without it, you are asked."),
]

user_app = typer.Typer(
    no_args_is_help=True,
    help="""Add, list, change or remove the console's users. A running server follows at once.

    Examples:
      viewfuse user add site night-desk
      viewfuse user password site admin
    """,
)
token_app = typer.Typer(
    no_args_is_help=True,
    help="""Make, list or revoke tokens for the console's API. A running server follows at once.

    Examples:
      viewfuse token add site reports > reports.token
      viewfuse token revoke site reports
    """,
)


def login_link(
    folder: SiteFolder,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="The user. Default: the oldest admin.")
    ] = None,
    server: ServerName = None,
    minutes: Annotated[int, typer.Option(min=1, max=1440, help="Minutes until it expires.")] = 15,
) -> None:
    """Print a link that logs in to the console once, with no password.

    Examples:
      viewfuse login-link site
      viewfuse login-link site --user night-desk --server east
    """
    print(_access(folder, server).login_link(user, 60 * minutes))


@user_app.command("add")
def add_user(
    folder: SiteFolder,
    name: UserName,
    role: RoleOption = Role.OPERATOR,
    scene: SceneOption = None,
    password_file: OwnPasswordFile = None,
    server: OneServer = None,
) -> None:
    """Add a user. Operators view, acknowledge, mark and snooze; an admin may do everything.

    Examples:
      viewfuse user add site night-desk
      viewfuse user add site porter --scene lobby --scene yard
      viewfuse user add site supervisor --role admin --password-file pw
    """
    access = _access(folder, server)
    print(access.add_user(name, role, lambda: _password(password_file), scene or ()))


@user_app.command("list")
def list_users(folder: SiteFolder, server: OneServer = None) -> None:
    """List the users.

    Examples:
      viewfuse user list site
    """
    print(_access(folder, server).user_table())


@user_app.command("password")
def set_password(
    folder: SiteFolder,
    name: UserName,
    password_file: OwnPasswordFile = None,
    server: OneServer = None,
) -> None:
    """Give a user a new password, and end their logins.

    Examples:
      viewfuse user password site admin
    """
    print(_access(folder, server).set_password(name, lambda: _password(password_file)))


@user_app.command("role")
def set_role(
    folder: SiteFolder,
    name: UserName,
    role: Annotated[Role, typer.Argument(case_sensitive=False, help="The new role.")],
    server: OneServer = None,
) -> None:
    """Change a user's role.

    Examples:
      viewfuse user role site night-desk admin
    """
    print(_access(folder, server).set_role(name, role))


@user_app.command("scenes")
def limit_user(
    folder: SiteFolder,
    name: UserName,
    scenes: SceneNames = None,
    all_scenes: AllScenes = False,
    server: OneServer = None,
) -> None:
    """Limit an operator to some scenes, or allow all again.

    Examples:
      viewfuse user scenes site porter lobby yard
      viewfuse user scenes site porter --all
    """
    print(_access(folder, server).limit_user(name, _chosen(scenes, all_scenes)))


@user_app.command("remove")
def remove_user(folder: SiteFolder, name: UserName, server: OneServer = None) -> None:
    """Remove a user, and end their logins. Tokens that they made stay.

    Examples:
      viewfuse user remove site night-desk
    """
    print(_access(folder, server).remove_user(name))


@token_app.command("add")
def add_token(
    folder: SiteFolder,
    name: TokenName,
    role: RoleOption = Role.OPERATOR,
    scene: SceneOption = None,
    days: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_TOKEN_DAYS, help="Days until it expires. Default: never."),
    ] = None,
    server: OneServer = None,
) -> None:
    """Make a token and print it. It is not stored, so it cannot be shown again.

    Examples:
      viewfuse token add site reports > reports.token
      viewfuse token add site provisioning --role admin --days 30
    """
    print(_access(folder, server).add_token(name, role, days, scene or ()))


@token_app.command("scenes")
def limit_token(
    folder: SiteFolder,
    name: TokenName,
    scenes: SceneNames = None,
    all_scenes: AllScenes = False,
    server: OneServer = None,
) -> None:
    """Limit an operator's token to some scenes, or allow all again.

    Examples:
      viewfuse token scenes site reports lobby
      viewfuse token scenes site reports --all
    """
    print(_access(folder, server).limit_token(name, _chosen(scenes, all_scenes)))


@token_app.command("list")
def list_tokens(folder: SiteFolder, server: OneServer = None) -> None:
    """List the tokens.

    Examples:
      viewfuse token list site
    """
    print(_access(folder, server).token_table())


@token_app.command("revoke")
def revoke_token(folder: SiteFolder, name: TokenName, server: OneServer = None) -> None:
    """Revoke a token.

    Examples:
      viewfuse token revoke site reports
    """
    print(_access(folder, server).revoke_token(name))


def _chosen(scenes: list[str] | None, all_scenes: bool) -> list[str]:
    if bool(scenes) == all_scenes:
        raise InputError("Either name the scenes that are allowed, or give --all.")
    return scenes or []


def _access(folder: Path, server: str | None) -> "SiteAccess":
    from viewfuse.deployment.remote import SITE_THERE, on_servers
    from viewfuse.deployment.write import is_in_swarm
    from viewfuse.site.access import SiteAccess

    if not is_in_swarm(site := Site(folder)):
        return SiteAccess(folder, server)
    config = load_config(site).config
    names = [config.server_name(server)] if server else config.servers
    return on_servers(site, {name: partial(SiteAccess, SITE_THERE.folder, name) for name in names})


def _password(password_file: Path | None) -> str:

    if password_file:
        return read_password(password_file)
    if not sys.stdin.isatty():
        raise InputError("There is no terminal to ask for the password. Give --password-file.")
    password = getpass.getpass("New password: ")
    if password != getpass.getpass("Repeat it: "):
        raise InputError("The two passwords differ. Nothing was changed.")
    return password
