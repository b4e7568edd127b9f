"""Whether a scene's events notify: its snooze and its schedule."""

from common.config.site import SceneConfig
from fusion_server.store.flags import Flags
from fusion_server.store.records import QuietReason, QuietState, Snooze

MAX_SNOOZE_S = 24 * 3600.0


def quiet_state(flags: Flags, scene: str, config: SceneConfig, now_s: float) -> QuietState:
    flag = flags.get("snooze", scene)
    # The lower bound keeps a clock that was set back from stretching a snooze.
    snooze = None
    if flag and flag.until_s - MAX_SNOOZE_S - 60 <= now_s < flag.until_s:
        snooze = Snooze(flag.until_s, flag.who, flag.time_s)
    if config.schedule is None:
        return QuietState(snooze, armed=True, schedule_changes_s=None)
    return QuietState(snooze, config.schedule.is_armed(now_s), config.schedule.next_change_s(now_s))


def past_quiet_reason(
    flags: Flags, scene: str, config: SceneConfig, time_s: float
) -> QuietReason | None:
    """Why an event at an earlier instant would have notified nobody."""
    snoozes = flags.get("snooze", scene), flags.get("earlier_snooze", scene)
    if any(flag and flag.time_s <= time_s < flag.until_s for flag in snoozes):
        return "snoozed"
    return None if config.schedule is None or config.schedule.is_armed(time_s) else "disarmed"
