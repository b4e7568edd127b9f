"""The link's Curve25519 keys: one line of Z85 text a file."""

import re
from pathlib import Path

import zmq

from common.errors import InputError
from common.runtime.files import replace_text

_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def public_key_path(secret_key_path: Path) -> Path:
    return secret_key_path.with_suffix(".pub")


def make_key(secret_key_path: Path) -> None:
    public, secret = zmq.curve_keypair()
    replace_text(secret_key_path, secret.decode() + "\n", private=True)
    replace_text(public_key_path(secret_key_path), public.decode() + "\n", private=True)


def read_key(path: Path) -> bytes:
    remedy = "Restore it from a backup, or make a camera's key anew with `viewfuse camera rekey`."
    try:
        key = path.read_bytes().strip()
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}. {remedy}") from None
    if not _Z85_KEY.fullmatch(key):
        raise InputError(f"The key {path} is damaged. {remedy}")
    return key
