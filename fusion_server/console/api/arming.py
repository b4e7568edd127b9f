"""Arming scenes by hand, and planned mutes. Both are within an operator's rights."""

from fastapi import APIRouter, HTTPException
from pydantic import Field, StrictBool

from fusion_server.console.context import Anyone, Console
from fusion_server.console.limits import limits_itself, require_scene
from fusion_server.console.schemas import Schema
from fusion_server.store.overrides import MAX_REASON_CHARACTERS
from fusion_server.store.records import NotFoundError, Override, QuietState

router = APIRouter(tags=["Arming and mutes"])


class NewArming(Schema):
    """Whether events alert people."""

    armed: StrictBool


class NewMute(Schema):
    """A time in which events alert nobody."""

    scene: str | None = Field(None, min_length=1)
    """All of this server's scenes, if unset."""
    start_s: float | None = None
    """Now, if unset or past."""
    end_s: float
    reason: str = Field(max_length=MAX_REASON_CHARACTERS)


class MuteList(Schema):
    """The mutes that are in force or planned, the earliest first."""

    mutes: list[Override]


@router.put("/scenes/{scene}/armed")
def set_armed(scene: str, new: NewArming, console: Console, caller: Anyone) -> QuietState:
    """Arm or disarm a scene, until its schedule next changes. Health alerts go on."""
    state = console.events.set_armed(scene, new.armed, caller.name)
    console.status.invalidate()
    return state


@router.put("/armed")
@limits_itself
def set_all_armed(new: NewArming, console: Console, caller: Anyone) -> dict[str, QuietState]:
    """Arm or disarm every scene of this server, or all that the caller is limited to."""
    if caller.scenes is None:
        states = console.events.set_all_armed(new.armed, caller.name)
    else:
        scenes, _ = console.scenes(caller)
        states = {name: console.events.set_armed(name, new.armed, caller.name) for name in scenes}
    console.status.invalidate()
    return states


@router.get("/mutes")
@limits_itself
def list_mutes(console: Console, caller: Anyone) -> MuteList:
    """The mutes in force or planned. An empty `scene` stands for all scenes."""
    return MuteList(
        mutes=[m for m in console.events.mutes() if not m.scene or caller.sees(m.scene)]
    )


@router.post("/mutes", status_code=201)
@limits_itself
def plan_mute(new: NewMute, console: Console, caller: Anyone) -> Override:
    """For a time, store events without alerting anybody. Health alerts go on."""
    if new.scene:
        require_scene(caller, new.scene)
    elif caller.scenes is not None:
        raise HTTPException(403, "You are limited to some scenes. Choose one of them to mute.")
    mute = console.events.plan_mute(
        new.scene or "", new.start_s, new.end_s, new.reason, caller.name
    )
    console.status.invalidate()
    return mute


@router.delete("/mutes/{mute}", status_code=204)
@limits_itself
def remove_mute(mute: str, console: Console, caller: Anyone) -> None:
    """End a mute now, or call off a planned one."""
    if caller.scenes is not None:
        found = next((each for each in list_mutes(console, caller).mutes if each.id == mute), None)
        if found is None:
            raise NotFoundError("There is no such mute. It may be over.")
        if not found.scene:
            raise HTTPException(403, "This mute is for all scenes, and you are limited to some.")
    console.events.remove_mute(mute, caller.name)
    console.status.invalidate()
