"""Reading `viewfuse.yml` with errors that name the line, and editing it with its comments kept."""

import copy
import difflib
import fcntl
import functools
import io
import os
import re
import types
import typing
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.constructor import ConstructorError, DuplicateKeyError, RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLFutureWarning, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from common.config.site import CameraConfig, CameraId, DefaultsConfig, SceneConfig, SiteConfig
from common.errors import InputError
from common.runtime.files import replace_text
from common.settings import Polygon

MAX_BYTES = 4_000_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 20

Place = Sequence[str | int]

# Skips quoted text and comments, and captures each mark that a value follows.
_VALUE_MARK = re.compile(rb"""'[^'\n]*'|"[^"\n]*"|#[^\r\n]*|([,\[]|[-:?]\s)""")
_STRAY_SPACE = re.compile(rb"(?m)^[^#'\"\n]*?\xc2\xa0")
_SELF_ALIAS = "this alias is inside its own anchor. Check its indentation"
_YAML_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {f"{_YAML_TAG}{kind}" for kind in ("int", "float", "bool", "timestamp")}
# These warnings quote the file's text, in which someone may have typed a password.
warnings.simplefilter("ignore", YAMLWarning)
warnings.simplefilter("ignore", YAMLFutureWarning)


def read_config(path: Path) -> SiteConfig:
    return parse_config(read_source(path), path)


def read_source(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"There is no {path}. Name a site folder, or make one: viewfuse init")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Split the site in two.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check its owner and permissions."
        ) from None


def parse_config(source: bytes, path: Path) -> SiteConfig:
    return validate(_parse_document(source, path), path)


def read_as_text(path: Path) -> dict[str, Any]:
    """Another program's YAML file, with each number and switch left as the text that was typed."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    # Text from a web page has no-break spaces, which after a key would hide that key.
    source = read_source(path).replace(b":\xc2\xa0", b": ")
    plain: dict[str, Any] = _plain(_parse_document(source, path, _TextConstructor))
    return plain


@contextmanager
def editing(path: Path) -> Iterator[CommentedMap]:
    """The file's document, to change in place. It is saved only if it is still valid."""
    # The lock is on the folder because saving replaces the file.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        document = _parse_document(read_source(path), path)
        weights = {name: _view_weights(scene) for name, scene in _scenes(document).items()}
        yield document
        for name, scene in _scenes(document).items():
            _follow_cameras(scene, weights.get(name, {}))
        write_config(document, path)
    finally:
        os.close(folder)


def entry(node: dict[Any, Any], *names: str) -> dict[Any, Any]:
    """The section under these keys of a document that is being edited. It is made if need be."""
    for name in names:
        # YAML reads a camera named 1 as a number.
        key = next((key for key in node if str(key) == name), name)
        section = node.get(key)
        if section is None:
            node[key] = {}
        elif isinstance(section, CommentedMap) and section.anchor.value:
            # Other places share this section through an alias, and must not change with it.
            node[key] = copy.deepcopy(dict(section))
        node = node[key]
    return node


def camera_entry(document: dict[Any, Any], camera: CameraId) -> dict[Any, Any]:
    """A camera's section, written out in full if it was only a source."""
    cameras = entry(document, "scenes", camera.scene, "cameras")
    for key, settings in cameras.items():
        if str(key) == camera.camera and isinstance(settings, str | list):
            cameras[key] = {"source": settings}
    return entry(cameras, camera.camera)


def on_one_line(polygon: Polygon) -> CommentedSeq:
    corners = CommentedSeq([list(corner) for corner in polygon])
    corners.fa.set_flow_style()
    return corners


def _scenes(document: dict[Any, Any]) -> dict[Any, Any]:
    scenes = document.get("scenes")
    return scenes if isinstance(scenes, dict) else {}


def _view_weights(scene: Any) -> dict[str, float]:
    """A scene's `training.mu` by camera. Empty if it is unset or does not fit the cameras."""
    try:
        views, mu = sorted(map(str, scene["cameras"])), map(float, scene["training"]["mu"])
        return dict(zip(views, mu, strict=True))
    except (LookupError, TypeError, ValueError):
        return {}


def _follow_cameras(scene: Any, weights: dict[str, float]) -> None:
    """Keep each camera's weight through an edit of the cameras. A new one gets the mean."""
    if not weights or (views := sorted(map(str, scene["cameras"]))) == list(weights):
        return
    mean = round(sum(weights.values()) / len(weights), 6)
    if len(views) == len(weights) and len(gone := weights.keys() - views) == 1:
        mean = weights[gone.pop()]  # It was renamed.
    mu = [weights.get(view, mean) for view in views]
    entry(scene, "training")["mu"] = mu if any(mu) else None


def write_config(document: CommentedMap | dict[str, Any], path: Path) -> None:
    validate(document, path)
    text = io.StringIO()
    _yaml().dump(document, text)
    replace_text(path, text.getvalue())


def validate(document: CommentedMap | dict[str, Any], path: Path) -> SiteConfig:
    try:
        plain = _plain(document)
        if plain.get("version") in ("1", "1.0"):
            plain["version"] = 1
        return SiteConfig.model_validate(plain)
    except ValidationError as invalid:
        # A mistyped key also makes the right one missing; the typo is the cause.
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        line = _line_of(document, error["loc"])
        where = f"{path}, line {line}" if line else str(path)
        raise InputError(f"{where}: {_explain(error)}") from None


def _yaml(constructor: type[RoundTripConstructor] | None = None) -> YAML:
    yaml = YAML()
    yaml.Constructor = constructor or _Constructor
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.max_depth = MAX_DEPTH
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


class _Constructor(RoundTripConstructor):
    """The step from YAML's nodes to values. It bounds aliases, and keeps names as typed."""

    def construct_document(self, node: Any) -> Any:
        _check_size(node, [MAX_VALUES], ())
        _keep_text(node, SiteConfig)
        return super().construct_document(node)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError):
            raise ConstructorError(problem_mark=node.start_mark) from None


class _TextConstructor(_Constructor):
    """A constructor that leaves a password such as 0123 as it is."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag in _TYPED_TAGS:
            node.tag = f"{_YAML_TAG}str"
        return super().construct_object(node, deep)


class _TooLargeError(Exception):
    """A document with too many values or levels."""


def _check_size(node: Node, budget: list[int], above: tuple[Node, ...]) -> None:
    """Count the values with aliases expanded. An alias inside its own anchor has no end."""
    budget[0] -= 1
    if budget[0] < 0 or len(above) > MAX_DEPTH:
        raise _TooLargeError
    if isinstance(node, SequenceNode):
        for item in node.value:
            _check_size(item, budget, (*above, node))
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise ConstructorError(problem_mark=key.start_mark)
            if value is node or value in above:
                raise ComposerError(problem=_SELF_ALIAS, problem_mark=key.start_mark)
            _check_size(value, budget, (*above, node))


def _keep_text(node: Node, kind: Any) -> None:
    """Where the settings expect text, stop YAML from reading 02 as 2, or 1.10 as 1.1."""
    if isinstance(node, MappingNode):
        for key, value in node.value:
            if key.tag == f"{_YAML_TAG}merge":
                _keep_text(value, kind)
            else:
                _keep_text(key, str)
                _keep_text(value, _kind_at(kind, key.value))
    elif isinstance(node, SequenceNode):
        for item in node.value if kind else ():
            _keep_text(item, _kind_at(kind, 0) or kind)
    elif (
        node.tag in _TYPED_TAGS
        and (kind is str or _is_section(kind) or _kind_at(kind, 0) is str)
        and not re.fullmatch(r"0|[1-9][0-9]{0,62}", node.value)
    ):
        node.tag = f"{_YAML_TAG}str"


def _parse_document(
    source: bytes, path: Path, constructor: type[RoundTripConstructor] | None = None
) -> CommentedMap:
    # The parser's own messages quote the text, in which someone may have typed a password.
    try:
        # The parser takes a minute for a million values, so they are first counted roughly.
        if sum(map(bool, _VALUE_MARK.findall(source))) > MAX_VALUES:
            raise _TooLargeError
        document = _yaml(constructor).load(source)
    except _TooLargeError:
        raise InputError(
            f"{path} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Check its aliases, or "
            "split the site in two."
        ) from None
    except MarkedYAMLError as error:
        if stray := _STRAY_SPACE.search(source):
            line = source.count(b"\n", 0, stray.end()) + 1
            raise InputError(
                f"{path}, line {line}: this has a no-break space, as text from a web page may. "
                "Type an ordinary space in its place."
            ) from None
        mark = error.problem_mark or error.context_mark
        raise InputError(f"{path}, line {mark.line + 1 if mark else 1}: {_fault(error)}.") from None
    except ReaderError:
        raise InputError(f"{path} is not YAML text. Save it as plain text, in UTF-8.") from None
    except Exception:  # noqa: BLE001 - the parser fails on odd input with errors of many kinds
        raise InputError(
            f"{path} is not valid YAML. Check its % directives, ! tags and << merges."
        ) from None
    if not isinstance(document, CommentedMap):
        needed = "`cameras:` or `streams:`" if constructor else "at least `scenes:`"
        raise InputError(f"{path} holds no settings. It needs {needed}.")
    return document


def _fault(error: MarkedYAMLError) -> str:
    if isinstance(error, DuplicateKeyError):
        return "this key appears twice. Keep one"
    if error.problem == _SELF_ALIAS:
        return _SELF_ALIAS
    if str(error.problem).startswith("found undefined alias"):
        return (
            "no anchor above has this alias's name. Correct it, or quote a value that starts with *"
        )
    if isinstance(error, ConstructorError):
        return "YAML cannot read this value. Correct it, or put it in quotes"
    return (
        "this is not valid YAML. Indent with spaces, not tabs, put a space after each colon, and "
        "quote values that hold special characters"
    )


def _plain(node: object) -> Any:
    """Plain values, with aliases expanded."""
    if isinstance(node, dict):
        plain = {str(key): _plain(value) for key, value in node.items()}
        if len(plain) < len(node):
            raise InputError("A name appears twice in the config, once in quotes. Keep one.")
        return plain
    if isinstance(node, list | tuple):
        return [_plain(value) for value in node]
    return node


def _line_of(node: object, place: Place) -> int | None:
    line = None
    for step in place:
        if isinstance(node, CommentedMap):
            key = next((key for key in node if str(key) == step), None)
        elif isinstance(node, CommentedSeq) and isinstance(step, int) and step < len(node):
            key = step
        else:
            break
        if key is None:
            break
        if position := (node.lc.data or {}).get(key):
            line = position[0] + 1
        node = node[key]
    return line


def _explain(error: ErrorDetails) -> str:
    place = [step for step in error["loc"] if step != "[key]"]
    if error["type"] == "extra_forbidden":
        known = _keys_at(place[:-1])
        key = str(place[-1])[:80]
        nearest = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)
        return (
            f'unknown key "{key}". The nearest is "{nearest[0]}"; '
            f"the keys here are {', '.join(known)}."
        )
    names = ".".join(str(step) for step in place if isinstance(step, str))
    if error["type"] == "missing" and isinstance(place[-1], str):
        return f"{names} is missing. Add it."
    if place == ["version"]:
        newer = re.fullmatch(r"[2-9]|[1-9][0-9]", str(error["input"]))
        remedy = "Upgrade viewfuse" if newer else "Write `version: 1`"
        return f"this viewfuse reads version 1 of the file. {remedy}."
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] in ("model_type", "dict_type"):
        message = "this should be indented `key: value` lines"
    message = message.replace("Input should be a valid tuple", "this should be a list")
    message = message.replace("Input should", "this should").replace("Tuple", "the list")
    return f"{names}: {message}." if names else f"{message}."


def _keys_at(place: Place) -> list[str]:
    return list(functools.reduce(_kind_at, place, SiteConfig).model_fields)


def _kind_at(kind: Any, step: str | int) -> Any:
    """The type of the setting under a key or index of `kind`. None if there is no such setting."""
    if kind is DefaultsConfig:
        return {"scene": SceneConfig, "camera": CameraConfig}.get(str(step))
    if _is_section(kind):
        field = kind.model_fields.get(step)
        return field and _bare(field.annotation)
    if typing.get_origin(kind) is (dict if isinstance(step, str) else tuple):
        return _bare(typing.get_args(kind)[-1 if isinstance(step, str) else 0])
    return None


def _bare(kind: Any) -> Any:
    """A type without its constraints, and without `| None`."""
    while typing.get_origin(kind) in (typing.Annotated, typing.Union, types.UnionType):
        kind = typing.get_args(kind)[0]
    return kind


def _is_section(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)
