import pytest
from pydantic import ValidationError

from common.config.recorder_links import recorder_link
from common.config.site import SiteConfig

SPAN_S = 1_783_000_000.6, 1_783_000_009.2  # From 13:46:40 UTC on 2 July 2026.


@pytest.mark.parametrize(
    ("fields", "filled"),
    [
        ("{scene}_{camera}/{start_s}/{end_ms}", "yard_gate/1783000000/1783000010000"),
        ("?t={start}&u={end:%Y%m%dT%H%M%SZ}", "?t=2026-07-02T13:46:40Z&u=20260702T134650Z"),
        ("?t={local_start}", "?t=2026-07-02T15:46:40%2B02:00"),
        ("?t={local_end:%Y-%m-%d %H:%M:%S}", "?t=2026-07-02%2015:46:50"),
    ],
)
def test_a_template_is_filled_with_whole_seconds_around_the_event(fields, filled):
    template = SiteConfig(recorder_url=f" https://nvr.example/{fields}").recorder_url
    link = recorder_link(template, "yard", "gate", SPAN_S, "Europe/Berlin")
    assert link == f"https://nvr.example/{filled}"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("javascript:alert({start_s})", "starts with"),
        ("nvr.example/{start_s}", "starts with"),
        ("https://nvr.example/{start_s", "braces"),
        ("https://nvr.example/{time}", "no field"),
        ("https://nvr.example/{camera.__class__}", "no field"),
        ("https://nvr.example/{start_s:%Y}", "no format"),
        ("rtsp://admin:secret@nvr.example/{start}", "no login"),
        ("https://nvr.example/play?user=admin&password=secret", "no login"),
    ],
)
def test_a_template_that_cannot_work_or_holds_a_login_is_refused(template, message):
    with pytest.raises(ValidationError, match=message):
        SiteConfig(recorder_url=template)
