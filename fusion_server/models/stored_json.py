"""Reading the JSON files in which a scene keeps track of its models and its record."""

import json
import logging
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from common.errors import InputError

log = logging.getLogger(__name__)
Stored = TypeVar("Stored", bound=BaseModel)


def read_versioned(path: Path, kind: type[Stored]) -> Stored | None:
    """None if the file is absent or damaged. One of a later version is refused, and so spared."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] > kind.model_fields["version"].default:
            raise InputError(f"{path} was written by a newer viewfuse. Upgrade this one.")
        return kind.model_validate(fields)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        log.error("%s is damaged; it is rebuilt from the files beside it", path)
        return None
