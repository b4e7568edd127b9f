"""Taking a server's state over from an earlier server, which may be on a machine that is lost."""

import contextlib
import fcntl
import importlib
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from common.config.folder import Site, load_config
from common.errors import InputError
from common.runtime.files import replacing
from common.runtime.lease import Lease, is_claimed


def runs_here(site: Site, server: str) -> bool:
    """Whether the server is running on this site folder's state."""
    try:
        with (site.server_state(server) / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextlib.contextmanager
def taking_over(site: Site, server: str | None, stop: threading.Event) -> Iterator[None]:
    """Inside the block, this process and its children alone can write the server's state."""
    server = load_config(site).config.server_name(server)
    folder = site.server_state(server)
    # No lease would end that server, and it would go on storing events in a deleted file.
    if not is_claimed(folder) and runs_here(site, server):
        raise InputError(
            f'Server "{server}" of {site.folder} is running without --take-over, so it cannot be '
            "taken over. Stop it first."
        )
    site.state.mkdir(mode=0o700, exist_ok=True)
    lease = Lease(folder)
    # This takes seconds, which are spent waiting anyway.
    importlib.import_module("fusion_server.app.main")
    if not lease.wait(stop):
        raise SystemExit(0)
    if not lease.was_released:
        detach_databases(folder)
    yield
    lease.release()


def detach_databases(folder: Path) -> None:
    """Put a copy in the place of each database, and drop the lock files.

    The lost machine's locks, and the writes that it delivers when it returns, then concern files
    that nobody reads. Each step leaves the same content, so a crash between two does no harm.
    """
    (folder / "lock").unlink(missing_ok=True)
    for database in folder.glob("*.sqlite"):
        Path(f"{database}-shm").unlink(missing_ok=True)
        # In this order, the copies are consistent even if one last transaction lands meanwhile.
        for suffix in ("-journal", "", "-wal"):
            with contextlib.ExitStack() as stack:
                path = Path(f"{database}{suffix}")
                try:
                    source = stack.enter_context(path.open("rb"))
                except FileNotFoundError:
                    continue
                with replacing(path, private=True) as copy:
                    shutil.copyfileobj(source, copy, 1 << 20)
