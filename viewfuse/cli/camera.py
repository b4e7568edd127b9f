"""`viewfuse probe` and `viewfuse camera`: testing a camera, and changing a site's cameras."""

import hashlib
import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from common.config.folder import CameraId, Site, read_password
from common.config.sources import (
    is_address,
    is_local_camera,
    needs_password,
    parse_cut,
    split_password,
    without_tokens,
)
from common.errors import InputError
from common.runtime.files import replace_text, replacing
from viewfuse.cli.camera_import import import_cameras
from viewfuse.cli.scene import rename_camera
from viewfuse.cli.site_options import (
    NewCameras,
    OneCamera,
    PasswordFile,
    ServerName,
    SiteFolder,
    audit_cameras,
    password_asker,
    report_change,
)

if TYPE_CHECKING:
    from edge_node.app.probe import ProbeResult

camera_app = typer.Typer(
    no_args_is_help=True,
    help="""Add, import, rename, remove or change cameras. A running site follows within seconds.

    Examples:
      viewfuse camera add site plaza/west=rtsp://admin@192.0.2.13/stream2
      viewfuse camera remove site plaza/west
    """,
)


@camera_app.command()
def add(
    folder: SiteFolder,
    cameras: NewCameras,
    password_file: PasswordFile = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Give an existing camera this new source.")
    ] = False,
    server: ServerName = None,
) -> None:
    """Add cameras to a new or existing scene. Its other cameras keep watching while these learn.

    Examples:
      viewfuse camera add site plaza/west=rtsp://admin@192.0.2.13/stream2
      viewfuse camera add site --replace plaza/west=rtsp://admin@192.0.2.14/stream2
    """
    from viewfuse.site.editing import NewCamera, add_cameras

    new = [NewCamera.parse(text) for text in cameras]
    if password_file:
        # It counts also where the site already has another password for that login.
        given = read_password(password_file)
        new = [NewCamera(c.id, c.source, c.password or given) if c.login else c for c in new]
    site = Site(folder)
    earlier = site.read_config().cameras()
    add_cameras(site, new, password_asker(password_file), replace=replace, server=server)
    config, ids = site.read_config(), [camera.id for camera in new]
    audit_cameras(site, config, "added a camera", (each for each in ids if each not in earlier))
    audit_cameras(site, config, "replaced a camera", (each for each in ids if each in earlier))
    report_change(site, f"Added {', '.join(str(camera.id) for camera in new)}.")


camera_app.command("import")(import_cameras)
camera_app.command("rename")(rename_camera)


@camera_app.command()
def remove(folder: SiteFolder, camera: OneCamera) -> None:
    """Remove a camera and revoke its key. Its scene's events and models are kept.

    Examples:
      viewfuse camera remove site plaza/west
    """
    from viewfuse.site.editing import remove_camera

    site, which = Site(folder), CameraId.parse(camera)
    config = site.read_config()
    remove_camera(site, which)
    audit_cameras(site, config, "removed a camera", [which])
    report_change(site, f"Removed {camera}.")


@camera_app.command()
def rekey(folder: SiteFolder, camera: OneCamera) -> None:
    """Give a camera's edge a new key, and revoke the old one.

    Examples:
      viewfuse camera rekey site plaza/west
    """
    from viewfuse.site.editing import rekey_camera

    site, which = Site(folder), CameraId.parse(camera)
    rekey_camera(site, which)
    audit_cameras(site, site.read_config(), "changed a camera's key", [which])
    report_change(
        site, f"{camera} has a new key. If its edge is elsewhere, `viewfuse export` it again."
    )


@camera_app.command()
def password(
    folder: SiteFolder,
    camera: OneCamera,
    password_file: PasswordFile = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Store it without trying it on the camera.")
    ] = False,
) -> None:
    """Try a camera's password and store it. An edge whose login was refused uses it at once.

    Examples:
      viewfuse camera password site plaza/west
      viewfuse camera password site plaza/west --password-file pw
    """
    from viewfuse.site.editing import set_password, try_password

    site, which = Site(folder), CameraId.parse(camera)
    site.read_config().camera(*which)
    given = password_asker(password_file)(camera)
    if not no_check and (untried := try_password(site, which, given)):
        print(f"warning: the password could not be tried. {untried}", file=sys.stderr)
        if sys.stdin.isatty() and not typer.confirm("Store it anyway?"):
            raise InputError("The password was not stored.")
    sharing = set_password(site, which, given)
    audit_cameras(site, site.read_config(), "changed a camera's password", sharing)
    report_change(site, f"Stored the password of {', '.join(map(str, sharing))}.")


@camera_app.command()
def reaim(folder: SiteFolder, camera: OneCamera) -> None:
    """Confirm that a camera now points elsewhere, so that its view is learned again.

    Examples:
      viewfuse camera reaim site plaza/west
    """
    from viewfuse.site.editing import reaim_camera

    site, which = Site(folder), CameraId.parse(camera)
    reaim_camera(site, which)
    audit_cameras(site, site.read_config(), "re-aimed a camera", [which])
    report_change(site, f"{camera} will relearn its view.")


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
    privacy_of: Annotated[
        tuple[Path, str] | None,
        typer.Option(metavar="SITE SCENE/CAMERA", help="Blank this camera's privacy masks in it."),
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
    from edge_node.app.probe import probe_recording, probe_stream, with_grid
    from edge_node.sources.connection import HANDSHAKE_TIMEOUT_S, CameraAccess
    from edge_node.sources.network import read_certificate

    if picture and picture.suffix.lower() not in _PICTURE_SUFFIXES:
        raise InputError("Give --picture a name that ends in .jpg or .png.")
    own = (
        Site(privacy_of[0]).read_config().camera(*CameraId.parse(privacy_of[1]))
        if privacy_of
        else None
    )
    if picture and own and not own.pictures:
        raise InputError("That camera is set to `pictures: false`. Leave out --picture.")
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
    print("\n".join(f"{name:<11}{value}" for name, value in probe_rows(findings)))
    if picture:
        with replacing(picture) as file:
            file.write(
                with_grid(
                    findings.picture, picture.suffix.lower(), own.privacy_masks if own else ()
                )
            )
        print(f"{'picture':<11}{picture}")


def _save_certificate(address: str, path: Path) -> None:
    import ssl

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


def probe_rows(findings: "ProbeResult") -> list[tuple[str, str]]:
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
    rows.append(
        (
            "cost",
            f"{100 * findings.core_share:.1f}% of one core of this machine, for the crowd detector",
        )
    )
    advice = {
        "A sub-stream about 640 wide detects as well and costs far less.": width > 1280,
        "Below 7 fps, running is harder to tell from walking.": findings.fps < 6.5,
        "With a keyframe every 2 s, the camera is back sooner after a fault.": (keyframe_s or 0)
        > 4,
        "The picture shows nothing: it is dark, or the lens is covered.": findings.is_blank,
        f"{findings.damaged} frames were damaged.": findings.damaged > 0,
    }
    return rows + [("note", text) for text, applies in advice.items() if applies]
