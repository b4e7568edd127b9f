"""Many cameras in one process, which send recorded descriptors to a server over real sockets."""

import csv
import resource
import time
from dataclasses import replace

import zmq

from common.features.descriptor import slot_of
from common.features.recipe import Recipe
from common.link.messages import PING_INTERVAL_S, DescriptorMessage, EvidenceRequest, Ping, decode
from tests.support.processes import eventually
from tests.support.scripted import open_link
from tests.support.stored import JPEG, pieces

PICTURE = JPEG + bytes(40_000)


def allow_many_sockets():
    """Call this before the first socket is opened."""
    zmq.Context.instance().max_sockets = 20_000
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 50_000), most_files))


class LoadSender:
    """A link for each camera of a site. `descriptors` has those of each view, played in a loop.

    The cameras of the first `watched` scenes answer requests for live pictures at once.
    """

    def __init__(self, site, descriptors, fps, watched=0, recipe=None):
        config = site.read_config()
        port = config.servers["main"].link_port
        self._descriptors, self._fps, self._watched = descriptors, fps, watched
        recipe = recipe or Recipe()
        self._fingerprint, self._rate_hz = recipe.fingerprint, recipe.max_rate_hz
        self._scenes = [
            {view: open_link(site, f"{name}/{view}", port=port) for view in scene.cameras}
            for name, scene in config.scenes.items()
        ]
        self._links = [link for scene in self._scenes for link in scene.values()]
        eventually(lambda: all(each.socket.poll(0, zmq.POLLOUT) for each in self._links), "links")

    def send(self, seconds):
        """Each scene sends at its own instant in the frame interval. Returns the unsent count."""
        fingerprint, began_s, unsent = self._fingerprint, time.time(), 0
        count, fps = len(self._scenes), self._fps
        for turn in range(seconds * fps * count):
            frame, number = divmod(turn, count)
            due_s = began_s + turn / count / fps
            time.sleep(max(0, due_s - time.time()))
            now_s = time.time()
            if fps == self._rate_hz:
                # A frame that slipped into the next one's slot would have that one dropped.
                now_s = min(now_s, max(due_s, (slot_of(due_s, fps) + 0.95) / fps))
            pings = (frame + number) % round(fps * PING_INTERVAL_S) == 0
            for view, link in self._scenes[number].items():
                recorded = self._descriptors[view]
                descriptor = recorded[int(now_s * fps + 7 * number) % len(recorded)]
                message = DescriptorMessage(fingerprint, replace(descriptor, time_s=now_s))
                unsent += not link.send(message)
                if pings:
                    ping = Ping(sent_s=now_s, recipe=fingerprint, condition="ok", unavailable={})
                    link.send(ping)
                while (pings or number < self._watched) and (data := link.receive()):
                    request = decode(data)
                    if isinstance(request, EvidenceRequest) and request.kind == "live":
                        for piece in pieces(request, PICTURE):
                            link.send(piece)
        return unsent

    def close(self):
        for link in self._links:
            link.close()


def dropped(server):
    return sum(sum(c.dropped.values()) for scene in server.status().scenes for c in scene.cameras)


def scores_since(path, since_s):
    """The rows of a `--scores` file."""
    with path.open() as file:
        return [row for row in csv.DictReader(file) if float(row["time_s"]) >= since_s]
