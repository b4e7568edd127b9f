"""Giving a scan the closed hours and the sensitivity that a live scene would have."""

import os
from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from common.config.hours import MAX_LEVEL, ClosedHours, Sensitivity
from common.errors import InputError
from common.text import listed
from fusion_server.detectors.activity.model import ActivityModel, without_week
from fusion_server.detectors.interfaces import Model
from fusion_server.models.model_file import combine, members
from viewfuse.offline.progress import Progress
from viewfuse.offline.takes import Take
from viewfuse.offline.training import read_scene


def with_hours(
    model: Model,
    takes: Sequence[Take],
    progress: Progress,
    closed: str | Sequence[str] | None,
    sensitivity: int | None,
    site: str | os.PathLike[str] | None,
    scene: str | None,
) -> Model:
    """The model, set up for one scan. `closed` and `sensitivity` override those of the scene."""
    config = read_scene(site, scene)
    rules, level = (config.closed, config.sensitivity) if config else ((), Sensitivity())
    try:
        if closed:
            rules = (ClosedHours.model_validate({"periods": closed}),)
    except ValidationError as invalid:
        reason = invalid.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"the closed hours cannot be read: {reason}.") from None
    try:
        if sensitivity is not None:
            level = Sensitivity(level=sensitivity)
    except ValidationError:
        raise InputError(
            f"the sensitivity is a whole number from -{MAX_LEVEL} to {MAX_LEVEL}."
        ) from None
    if config and len(config.cameras) == len(model.recipes) == 1:
        (view,) = model.recipes
        rules = tuple(
            each.model_copy(update={"zones": dict.fromkeys([view], *each.zones.values())})
            if each.zones
            else each
            for each in rules
        )
    if unknown := {view for each in rules for view in each.zones} - model.recipes.keys():
        raise InputError(
            f'closed hours have zones for "{min(unknown)}", but the model has '
            f"{listed(model.recipes)}. Scan with the scene's own model."
        )

    own = [each for each in members(model) if not isinstance(each, ActivityModel)]
    week = next((each for each in members(model) if isinstance(each, ActivityModel)), None)
    if undated := [take.name for take in takes if take.start_s is None]:
        lack = f"no clock time is known for {listed(undated)}"
        remedy = "Give --start, or put the date and time in the name."
        if rules:
            raise InputError(f"closed hours need the time of day, and {lack}.\n{remedy}")
        if week or level.during:
            progress.note(f"{lack}, so the hour is not judged there. {remedy}")
    if not rules and level == Sensitivity():
        return model
    hours = replace(week or without_week(model.recipes), closed=rules, sensitivity=level)
    return combine([*own, hours])
