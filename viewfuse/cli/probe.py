"""`viewfuse probe`."""

import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from common.errors import InputError
from viewfuse.cli.site_options import PasswordFile, password_asker

if TYPE_CHECKING:
    from edge_node.app.probe import ProbeResult

_CODECS = {"h264": "H.264", "hevc": "H.265", "mjpeg": "MJPEG", "rawvideo": "uncompressed"}
_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")


def probe(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="An RTSP or HTTP address, a local camera, or a recording."
        ),
    ],
    password_file: PasswordFile = None,
    picture: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save a JPEG or PNG with a grid for drawing masks."),
    ] = None,
    udp: Annotated[bool, typer.Option("--udp", help="Carry RTSP over UDP, not TCP.")] = False,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Trust only this TLS certificate.")
    ] = None,
    save_certificate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only save the TLS certificate that the camera shows."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, max=60, help="How long to watch.")] = 4.0,
    fps: Annotated[float | None, typer.Option(help="The rate of a frame folder.")] = None,
) -> None:
    """Test a camera: show what it sends and its CPU cost, or why it cannot be opened.

    Examples:
      viewfuse probe rtsp://admin@192.0.2.10/Streaming/Channels/102
      viewfuse probe --password-file pw.txt --picture north.jpg rtsp://admin@192.0.2.10/stream
      viewfuse probe --save-certificate site/north.pem rtsps://192.0.2.10/stream
    """
    from common.config.sources import (
        is_address,
        is_local_camera,
        needs_password,
        parse_cut,
        split_password,
        without_tokens,
    )
    from common.runtime.files import replacing
    from edge_node.app.probe import probe_recording, probe_stream, with_grid
    from edge_node.sources.connection import HANDSHAKE_TIMEOUT_S, CameraAccess
    from edge_node.sources.network import read_certificate

    if picture and picture.suffix.lower() not in _PICTURE_SUFFIXES:
        raise InputError("Give --picture a name that ends in .jpg or .png.")
    if save_certificate:
        _save_certificate(split_password(source)[0], save_certificate)
        return
    if is_address(source):
        written, password = split_password(source)
        address = without_tokens(written)
        if password is None and needs_password(written):
            password = password_asker(password_file)(urlsplit(address).netloc)
        elif password is None and password_file:
            raise InputError("A password needs a user name. Write it as rtsp://USER@HOST/PATH.")
        pinned = read_certificate(certificate) if certificate else None
        wait = f"It may take {HANDSHAKE_TIMEOUT_S:g} s to answer."
        print(f"Watching {address} for {seconds:g} s… {wait}", file=sys.stderr)
        access = CameraAccess(address, password, "udp" if udp else "tcp", pinned, written)
        findings = probe_stream(access, seconds)
    elif is_local_camera(source):
        findings = probe_stream(CameraAccess(source), seconds)
    elif re.search(r":.*@|=", source) and not parse_cut(source).path.exists():
        # It is not repeated: it may be an address that lacks its start, password and all.
        raise InputError("That is no file or folder. An address starts with rtsp:// or http://.")
    else:
        findings = probe_recording(parse_cut(source), seconds, fps)
    print("\n".join(f"{name:<11}{value}" for name, value in _rows(findings)))
    if picture:
        with replacing(picture) as file:
            file.write(with_grid(findings.picture, picture.suffix.lower()))
        print(f"{'picture':<11}{picture}")


def _save_certificate(address: str, path: Path) -> None:
    import hashlib
    import ssl

    from common.runtime.files import replace_text
    from edge_node.sources.connection import HANDSHAKE_TIMEOUT_S
    from edge_node.sources.network import shown_certificate, uses_tls

    if not uses_tls(address):
        raise InputError("Only rtsps:// and https:// addresses have a certificate.")
    shown = shown_certificate(address, HANDSHAKE_TIMEOUT_S)
    replace_text(path, ssl.DER_cert_to_PEM_cert(shown))
    print(f"SHA-256 fingerprint {hashlib.sha256(shown).digest().hex(':').upper()}")
    print(
        f"Saved {path}. Compare the fingerprint with the one in the camera's own settings. Then "
        "give the file to `probe --certificate`, and name it as the camera's `certificate`.",
        file=sys.stderr,
    )


def _rows(findings: "ProbeResult") -> list[tuple[str, str]]:
    width = findings.picture.width
    rows = [
        ("codec", _CODECS.get(findings.codec, findings.codec)),
        ("size", f"{width}x{findings.picture.height}"),
        ("rate", f"{findings.fps:.1f} fps, of which {findings.analysed_fps:.1f} are analysed"),
    ]
    if findings.bits_per_s is not None:
        rows.append(("bit rate", f"{findings.bits_per_s / 1000:,.0f} kbit/s"))
    if (keyframe_s := findings.keyframe_s) is not None:
        seen = math.isfinite(keyframe_s)
        rows.append(("keyframes", f"every {keyframe_s:.1f} s" if seen else "only one came"))
    rows.append(("cost", f"{100 * findings.core_share:.1f}% of one core of this machine"))
    advice = {
        "A sub-stream about 640 wide detects as well and costs far less.": width > 1280,
        "Below 7 fps, running is harder to tell from walking.": findings.fps < 6.5,
        "With a keyframe every 2 s, the camera is back sooner after a fault.": (keyframe_s or 0)
        > 4,
        "The picture shows nothing: it is dark, or the lens is covered.": findings.is_blank,
        f"{findings.damaged} frames were damaged.": findings.damaged > 0,
    }
    return rows + [("note", text) for text, applies in advice.items() if applies]
