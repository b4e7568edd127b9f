"""A camera that streams over HTTP or HTTPS, as ffmpeg writes MJPEG and FLV."""

import contextlib
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.needs import program
from tests.support.scripted_camera import serving_forever

_KINDS = {
    "mpjpeg": "multipart/x-mixed-replace;boundary=ffmpeg",
    "flv": "video/x-flv",
}


@contextlib.contextmanager
def http_camera(streams, *, certificate=None, query_password=None, redirect=None):
    """Serves `streams`, each `{path: (video, "mpjpeg" or "flv")}`, and a web page at /.

    Yields the server: `server_port`, and `seen`, the headers of each request. A wrong
    `query_password` gets no answer at all.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(self.headers)
            address = urlsplit(self.path)
            if query_password and parse_qs(address.query).get("password") != [query_password]:
                self.close_connection = True
            elif redirect:
                self._answer(302, {"Location": redirect})
            elif address.path == "/":
                page = b"<html><body>" + b"Log in to your camera. " * 200
                self._answer(200, {"Content-Type": "text/html", "Content-Length": len(page)})
                self.wfile.write(page)
            elif address.path in streams:
                self._stream(*streams[address.path])
            else:
                self._answer(404, {})

        def _answer(self, status, headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def _stream(self, video, kind):
            self._answer(200, {"Content-Type": _KINDS[kind]})
            command = [program("ffmpeg"), "-nostdin", "-v", "quiet", "-re", "-stream_loop", "-1"]
            command += ["-i", video, "-c", "copy", "-flush_packets", "1", "-f", kind, "-"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                feeding.append(process)
                with contextlib.suppress(OSError):
                    while data := process.stdout.read1():
                        self.wfile.write(data)
                process.kill()

        def log_message(self, *_):
            pass

    feeding = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        try:
            with serving_forever(server, certificate):
                yield server
        finally:
            for process in feeding:
                process.kill()
