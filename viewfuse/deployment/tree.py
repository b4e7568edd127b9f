"""Generated files: the project's own templates, YAML output, and writing a tree to disk."""

import hashlib
import importlib
import io
import os
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from common.runtime.files import replacing

Tree = Mapping[str, bytes]
"""Contents by relative path."""


# Some of the programs that read these files take `off` for false, and `1000:10` for a number.
_AMBIGUOUS = re.compile(r"\d.*|y|n|yes|no|on|off", re.IGNORECASE)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        style = '"' if _AMBIGUOUS.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def as_yaml(document: object, heading: str = "") -> bytes:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 4096
    text = io.StringIO()
    text.writelines(f"# {line}\n" for line in heading.splitlines())
    yaml.dump(document, text)
    return text.getvalue().encode()


def under(folder: str, tree: Tree) -> dict[str, bytes]:
    return {f"{folder}/{name}": content for name, content in tree.items()}


def write_tree(folder: Path, tree: Tree, *, private: bool) -> None:
    """Files that would not change are left alone, since running processes watch them."""
    for name, content in tree.items():
        path = folder / name
        make_folder(path.parent, private=private)
        if not path.is_file() or path.read_bytes() != content:
            with replacing(path, private=True) as file:
                file.write(content)
                os.fchmod(file.fileno(), 0o600 if private else 0o644)
            _inherit_owner(path)


def prune(folder: Path, tree: Tree) -> None:
    """Delete the files that are not in `tree`. Folders stay: a container may have one mounted."""
    for path in list(folder.rglob("*")):
        if path.is_file() and path.relative_to(folder).as_posix() not in tree:
            path.unlink()


def make_folder(folder: Path, *, private: bool) -> None:
    if not folder.is_dir():
        make_folder(folder.parent, private=private)
        folder.mkdir()
        folder.chmod(0o700 if private else 0o755)
        _inherit_owner(folder)


def _inherit_owner(path: Path) -> None:
    """Under sudo, what is written must still be readable by the site's owner."""
    if os.geteuid() == 0:
        above = path.parent.stat()
        os.chown(path, above.st_uid, above.st_gid)


_PACKAGES = ("common", "edge_node", "fusion_server", "viewfuse")
_BESIDE_THEM = ("README.md", "constraints.txt", "deploy", "docker-compose.yml", "pyproject.toml")
# The wheel's build puts a copy of those here.
_IN_A_WHEEL = Path(__file__).parent / "project"


def project_file(name: str) -> Path:
    return (_IN_A_WHEEL if _IN_A_WHEEL.is_dir() else Path(__file__).parents[2]) / name


def project_yaml(name: str) -> dict[str, Any]:
    document: dict[str, Any] = YAML(typ="safe").load(project_file(name))
    return document


def build_context() -> Tree:
    """The sources of the running viewfuse, laid out as in a clone."""
    roots = {name: Path(importlib.import_module(name).__path__[0]) for name in _PACKAGES}
    tree: dict[str, Path] = {}
    for name, root in roots.items():
        tree |= {n: p for n, p in _files(name, root).items() if not p.is_relative_to(_IN_A_WHEEL)}
    for name in _BESIDE_THEM:
        tree |= _files(name, project_file(name))
    return {name: path.read_bytes() for name, path in sorted(tree.items())}


def image_tag(context: Tree) -> str:
    """Other sources get another tag, so that an upgrade is built without being asked for."""
    digest = hashlib.sha256(repr(context).encode()).hexdigest()[:8]
    return f"viewfuse:{version('viewfuse')}-{digest}"


def _files(name: str, root: Path) -> dict[str, Path]:
    return {
        (name / path.relative_to(root)).as_posix(): path
        for path in [root, *root.rglob("*")]
        if path.is_file() and path.parent.name != "__pycache__"
    }
