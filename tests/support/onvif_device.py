"""An ONVIF recorder on loopback. Its clock is an hour fast, and it names an address not its own."""

import base64
import hashlib
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.sax.saxutils import escape

from tests.support.scripted_camera import serving_forever

_ENVELOPE = (
    '<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" '
    'xmlns:d="http://www.onvif.org/ver10/device/wsdl" xmlns:e="http://www.onvif.org/ver10/error" '
    'xmlns:m="http://www.onvif.org/ver10/media/wsdl" xmlns:t="http://www.onvif.org/ver10/schema">'
    "<s:Body>{}</s:Body></s:Envelope>"
)
_FAULT = (
    "<s:Fault><s:Code><s:Value>s:Sender</s:Value><s:Subcode><s:Value>e:{}</s:Value></s:Subcode>"
    "</s:Code><s:Reason><s:Text>Refused</s:Text></s:Reason></s:Fault>"
)


def _xml(prefix, **children):
    return "".join(f"<{prefix}:{name}>{text}</{prefix}:{name}>" for name, text in children.items())


def _field(request, name):
    return (re.search(rf"<(?:\w+:)?{name}\b[^>]*>([^<]*)<", request) or ["", ""])[1]


def _now():
    return datetime.now(UTC) + timedelta(hours=1)


def _admits(request, password):
    nonce, created = base64.b64decode(_field(request, "Nonce")), _field(request, "Created")
    digest = hashlib.sha1(nonce + created.encode() + password.encode()).digest()
    is_right = _field(request, "Password") == base64.b64encode(digest).decode()
    return is_right and abs(datetime.fromisoformat(created) - _now()) < timedelta(minutes=2)


def _profile(number, channel, codec, width, height, _uri):
    source = _xml("t", Name="source", UseCount=1, SourceToken=channel)
    size = _xml("t", Width=width, Height=height)
    encoder = _xml("t", Name="encoder", UseCount=1, Encoding=codec, Resolution=size)
    return (
        f'<m:Profiles token="{number}"><t:Name>Profile {number}</t:Name>'
        f'<t:VideoSourceConfiguration token="s">{source}</t:VideoSourceConfiguration>'
        f'<t:VideoEncoderConfiguration token="e">{encoder}</t:VideoEncoderConfiguration>'
        "</m:Profiles>"
    )


def _answer(request, password, profiles):
    if "GetSystemDateAndTime" in request:
        now = _now()
        time = _xml("t", Hour=now.hour, Minute=now.minute, Second=now.second)
        date = _xml("t", Year=now.year, Month=now.month, Day=now.day)
        utc = _xml("t", Time=time, Date=date)
        clock = _xml("t", DateTimeType="Manual", DaylightSavings="false", UTCDateTime=utc)
        return _xml("d", GetSystemDateAndTimeResponse=_xml("d", SystemDateAndTime=clock))
    if not _admits(request, password):
        return _FAULT.format("NotAuthorized")
    if "GetServices" in request:
        media = "http://www.onvif.org/ver10/media/wsdl"
        service = _xml("d", Namespace=media, XAddr="http://device.invalid/onvif/media")
        return _xml("d", GetServicesResponse=_xml("d", Service=service))
    if "GetProfiles" in request:
        return _xml(
            "m", GetProfilesResponse="".join(_profile(n, *p) for n, p in enumerate(profiles))
        )
    if uri := profiles[int(_field(request, "ProfileToken"))][-1]:
        return _xml("m", GetStreamUriResponse=_xml("m", MediaUri=_xml("t", Uri=escape(uri))))
    return _FAULT.format("IncompleteConfiguration")


@contextmanager
def onvif_device(password, profiles):
    """Each profile is a channel, codec, width, height and URI or None. Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"])).decode()
            body = _ENVELOPE.format(_answer(request, password, profiles)).encode()
            self.send_response(400 if b"s:Fault" in body else 200)
            self.send_header("Content-Type", "application/soap+xml")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, serving_forever(server, None):
        yield server.server_port
