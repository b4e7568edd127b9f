"""Write the reference in configuration.md from the definitions of the settings."""

import json
import typing
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from common.config.site import SiteConfig

PAGE = Path(__file__).parent / "reference/configuration.md"
MARK = "definitions. -->\n"


def page() -> str:
    introduction, _, _ = PAGE.read_text(encoding="utf-8").partition(MARK)
    return introduction + MARK + "\n".join(_section(SiteConfig, "")) + "\n"


def _section(model: type[BaseModel], path: str) -> Iterator[str]:
    nested = {name: _nested(field.annotation) for name, field in model.model_fields.items()}
    yield f"\n### {f'`{path}`' if path else 'The top level'}\n"
    yield "| key | default | meaning |\n|---|---|---|"
    for name, field in model.model_fields.items():
        if field.description:
            default = "see below" if nested[name] else _default(field)
            meaning = " ".join((field.description or "").split()).replace("|", r"\|")
            yield f"| `{name}` | {default} | {meaning} |"
    for name, inner in nested.items():
        if inner:
            yield from _section(inner[0], f"{path}.{name}{inner[1]}".lstrip("."))


def _nested(kind: object) -> tuple[type[BaseModel], str] | None:
    """The section that a field holds, and what stands between its key and that section's keys."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind, ""
    step = {dict: ".NAME", tuple: "[]", list: "[]"}.get(typing.get_origin(kind), "")
    inner = next(filter(None, map(_nested, typing.get_args(kind))), None)
    return inner and (inner[0], step + inner[1])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or value in ((), {}, ""):
        return "unset"
    return f"`{json.dumps(value, default=str).replace(chr(34), '')}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
