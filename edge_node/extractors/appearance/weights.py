"""The encoder's weights: where they are, their checksum, and their download from the model hub."""

import contextlib
import hashlib
import os
import threading
import time
from importlib.util import find_spec
from pathlib import Path

from common.errors import UnavailableError

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILE = "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
PATCH_PX = 14
FOLDER_VARIABLE = "VIEWFUSE_WEIGHTS"

_PACKAGES = ("onnxruntime", "onnx", "safetensors", "huggingface_hub")
_RETRY_S = 600.0
_REMEDY = f"Run `viewfuse weights` with a network, or set {FOLDER_VARIABLE} to their folder."
_downloading = threading.Lock()


class MissingWeightsError(UnavailableError):
    """The weights are not on this host, and a download could bring them."""


def find_weights() -> Path:
    """The weights in the user's folder, or else in the hub's cache. Uses no network."""
    if lacking := [name for name in _PACKAGES if not find_spec(name)]:
        raise UnavailableError(
            f"The package {lacking[0]} is missing. Install viewfuse on Python 3.11 to 3.14, "
            "for which ONNX Runtime has wheels."
        )
    if folder := _named_folder():
        found: object = folder / FILE
    else:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(REPOSITORY, FILE, revision=REVISION)
    if not isinstance(found, str | Path) or not os.path.isfile(found):  # noqa: PTH113
        raise MissingWeightsError(f"The weights of {REPOSITORY} are missing. {_REMEDY}")
    return Path(found)


def verify_weights(path: Path) -> None:
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UnavailableError(f"The weights cannot be read: {error.strerror}: {path}") from None
    if digest != SHA256:
        raise UnavailableError(
            f"The weights have the wrong checksum. Delete {path.resolve()} and run "
            "`viewfuse weights`."
        )


def fetch_weights() -> Path:
    """The weights, downloaded first if they are missing. A terminal shows a progress bar."""
    with contextlib.suppress(MissingWeightsError):
        return find_weights()
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(REPOSITORY, FILE, revision=REVISION, local_dir=_named_folder())
    # The hub's client passes on the errors of whichever HTTP library its version uses.
    except Exception as error:  # noqa: BLE001
        cause = getattr(error, "strerror", None) or "no usable answer from the hub"
        raise MissingWeightsError(
            f"The weights of {REPOSITORY} (88 MB) are missing, and their download failed: "
            f"{cause} ({type(error).__name__}). {_REMEDY}"
        ) from None
    return find_weights()


def fetch_weights_in_background() -> None:
    """Starts a download, unless one is running or failed in the last ten minutes."""

    def fetch() -> None:
        with contextlib.suppress(UnavailableError):
            fetch_weights()
        time.sleep(_RETRY_S)
        _downloading.release()

    if _downloading.acquire(blocking=False):
        threading.Thread(target=fetch, name="weights", daemon=True).start()


def _named_folder() -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder).expanduser() if folder else None
