"""A video file, in any format that FFmpeg reads."""

import itertools
import math
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

from common.config.sources import Bound
from common.errors import InputError
from edge_node.images.frames import Frame
from edge_node.sources.frame_index import REORDER_FRAMES, IndexedRecording, index_frames
from edge_node.sources.libav import frame_of, note_aspect, open_input

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".asf", ".wmv", ".flv", ".ogv"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".nut", ".y4m", ".dav"}
    | {".264", ".h264", ".265", ".h265", ".hevc", ".mjpg", ".mjpeg"}
)
# FFmpeg would draw a text file as a terminal, and follow a playlist wherever it points.
_NOT_FOOTAGE = frozenset({"tty", "hls", "dash", "concat", "bin", "xbin", "adf", "idf"})
# By default, FFmpeg gives up the rest of a transport stream after 64 kB of damage.
_OPTIONS = {"protocol_whitelist": "file", "resync_size": str(2**31 - 1)}
_MAX_PIXELS = 64_000_000
_RAW_STREAM_FPS = 25.0
_TRIAL_PACKETS = 8
_SEEK_FROM_PACKETS = 1000
# A device whose clock was never set writes 1904, 1970 or 2000.
_EARLIEST_S = datetime(2001, 1, 1, tzinfo=UTC).timestamp()


class UnreadableError(InputError):
    """A file or folder from which no frames can be read."""


class VideoFile(IndexedRecording):
    """A `Recording` in a video file.

    The decoder says which frames there are. To number them before they are decoded, each packet is
    taken for a frame, but only where a trial shows that this holds.
    """

    def __init__(
        self, path: Path, fps: float | None = None, first: Bound = 0, last: Bound | None = None
    ) -> None:
        self.path = path
        shown_s, decoded_s, is_key, is_frame = array("d"), array("d"), array("b"), array("b")
        with self._open() as (container, stream):
            tick_s = float(stream.time_base or math.nan)
            if av.format.Flags.no_timestamps in av.format.Flags(container.format.flags):
                tick_s = math.nan
            header_fps = float(stream.guessed_rate or _RAW_STREAM_FPS)
            header_s = (stream.duration or 0) * tick_s or (container.duration or 0) / av.time_base
            self.stamped_s = _stamped_start(container)
            lengths = set()
            offsets, stamps = array("q"), array("q")
            for packet in _packets(container, stream):
                lengths.add(packet.duration if math.isnan(tick_s) else None)
                shown_s.append(math.nan if packet.pts is None else packet.pts * tick_s)
                decoded_s.append(math.nan if packet.dts is None else packet.dts * tick_s)
                is_key.append(packet.is_keyframe)
                is_frame.append(not packet.is_discard)
                if packet.is_keyframe:
                    offset, stamp = _place_of(packet)
                    offsets.append(offset)
                    stamps.append(stamp)
            self._drops_silently = stream.codec_context.name in ("h264", "hevc")
            reorders = stream.codec_context.has_b_frames
            # A raw stream's shorter packets are fields. VP8 has packets that are never shown.
            suspected = len(lengths) > 1 or stream.codec_context.name == "vp8"
        keys, framed = np.array(is_key, bool), np.array(is_frame, bool)
        framed[self._frameless(int(keys.argmax()) if keys.any() else 0, suspected)] = False
        stamps_s = np.array(decoded_s if np.isnan(shown_s).all() else shown_s)[framed]
        if len(stamps_s) < 2:
            raise self._unreadable("it holds fewer than two frames")

        table = index_frames(stamps_s, fps or header_fps)
        super().__init__(path, table, first, last)
        self._cuts = table.cuts
        # For each packet, the position of its frame, or -1.
        self._positions = np.full(len(framed), -1, np.int32)
        self._positions[framed] = table.positions
        self._keys = np.flatnonzero(keys & framed)
        self._key_places = np.column_stack([offsets, stamps])[framed[keys]]
        # AVI and raw streams do not say in which order frames are shown: only the decoder knows.
        self._order_is_known = not reorders or bool(
            np.isfinite(stamps_s).all() and np.any(np.diff(table.positions) < 0)
        )
        if not (fps or self.has_timestamps):
            self.notes.append(
                f"{path} has no timestamps, so it is read at {self.fps:g} frames a second. "
                "If the camera's rate is another, all speeds are wrong: give it with --fps."
            )
        missing_s = header_s - float(self._times_s[-1]) - 1 / self.fps
        if last is None and missing_s > 1 + 0.02 * header_s:
            self.notes.append(
                f"{path} ends {missing_s:.1f} s earlier than its header says. "
                "It may be damaged, or not copied whole."
            )

    def frames(
        self,
        from_s: float = 0.0,
        wants: Callable[[float], bool] | None = None,
        width_px: int | None = None,
    ) -> Iterator[Frame]:
        start = self._position_at(from_s)
        if start >= self._cut.stop:
            return
        expected, after_cut, recovering = start, True, False
        all_keys = len(self._keys) == len(self._positions)
        for index, decoded, after_error in self._decode(start, wants):
            if index < expected:
                continue
            if index >= self._cut.stop:
                break
            # A packet that gives neither a frame nor an error is a field or a repeat, and no loss.
            # But some decoders pass over a run of frames whose references are missing.
            dropped = self._drops_silently and index > expected + 1
            if index > expected and (after_error or dropped or expected == start):
                self._damaged.update(range(expected, index))
                after_cut = recovering = True
            # Damage smears on until a keyframe snaps the picture back, and neither is movement.
            if recovering and decoded is not None and decoded.key_frame:
                after_cut, recovering = True, False
            after_cut |= not self._cuts.isdisjoint(range(expected, index + 1))
            expected = index + 1
            time_s = self.time_of(index)
            if decoded is not None and (wants is None or wants(time_s)):
                yield frame_of(decoded, time_s, index, after_cut, decoded.key_frame)
                after_cut = False
            elif decoded is not None and decoded.key_frame and not (after_cut or all_keys):
                # The health check finds a frozen picture by its keyframes.
                yield frame_of(decoded, time_s, index, after_cut=False, key=True)
        else:
            self._damaged.update(range(expected, self._cut.stop))
        if self.damaged == self.frame_count:
            raise self._unreadable("none of its frames can be decoded")

    def colour_frames(self, from_s: float) -> Iterator[tuple[float, VideoFrame]]:
        start = self._position_at(from_s)
        for index, decoded, _ in self._decode(start, None):
            if index >= self._cut.stop:
                return
            if index >= start and decoded is not None:
                yield self.time_of(index), decoded

    def _frameless(self, begin: int, suspected: bool) -> list[int]:
        """The packets from `begin` on that are no frames, such as a frame's second field."""
        for limit in [None] if suspected else [_TRIAL_PACKETS, None]:
            silent, shown, interlaced = set(), 0, False
            with self._open() as (container, stream):
                packets = itertools.islice(enumerate(_packets(container, stream)), begin, None)
                visible = 0
                for number, packet in itertools.chain(packets, [(-1, None)]):
                    if visible == limit:
                        packet = None
                    frames = _decoded(stream, packet, number)
                    if packet is not None and not packet.is_discard:
                        visible += 1
                        if frames is not None:
                            silent.add(number)
                    for frame in frames or ():
                        silent.discard(frame.pts)
                        shown, interlaced = shown + 1, interlaced or frame.interlaced_frame
                    if packet is None:
                        break
                # H.264 may turn from whole frames to fields at any picture.
                may_split = interlaced and stream.codec_context.name == "h264"
            if limit and shown > 0.6 * visible and not may_split:
                return []
        if not shown:
            raise self._unreadable("none of its frames can be decoded")
        return sorted(silent)

    def _decode(
        self, start: int, wants: Callable[[float], bool] | None
    ) -> Iterator[tuple[int, VideoFrame | None, bool]]:
        """Whole frames from a keyframe before `start`. None was not wanted.

        Each comes with its position, and with whether the decoder lately met damage.
        """
        margin = 0 if self._order_is_known else REORDER_FRAMES
        earlier = self._keys[self._positions[self._keys] <= start - margin]
        begin = int(earlier[-1]) if len(earlier) else 0
        sent = shown = int(np.count_nonzero(self._positions[:begin] >= 0))
        damaged_until = -1
        with self._packets_from(begin) as (stream, following):
            decoder = stream.codec_context
            # The file may have grown since it was opened.
            packets = zip(map(int, self._positions[begin:]), following, strict=False)
            for position, packet in itertools.chain(packets, [(-1, None)]):
                sent += position >= 0
                skippable = decoder.codec.intra_only and position >= start
                if skippable and wants and not wants(self.time_of(position)):
                    yield position, None, position <= damaged_until
                    continue
                frames = _decoded(stream, packet, position)
                if frames is None or any(frame.is_corrupt for frame in frames):
                    damaged_until = len(self._times_s)
                for frame in frames or ():
                    # Frames leave a decoder a fixed number of packets late, so a lost one shows.
                    shown = max(shown, sent - 1 - decoder.reorder_depth) + 1
                    index = frame.pts if self._order_is_known else None
                    index = shown - 1 if index is None else index
                    if not frame.is_corrupt:
                        yield index, frame, index <= damaged_until
                        damaged_until = min(damaged_until, index + REORDER_FRAMES)

    @contextmanager
    def _packets_from(
        self, begin: int
    ) -> Iterator[tuple[VideoStream, Iterator["av.Packet[VideoStream]"]]]:
        """The packets from a keyframe on, given its number among them.

        A seek counts only if it leads to the very packet that was indexed. Raw streams and files
        whose clock starts afresh are read from their start.
        """
        if begin >= _SEEK_FROM_PACKETS:
            key = int(self._keys.searchsorted(begin))
            offset, stamp = self._key_places[key].tolist()
            with self._open() as (container, stream):
                found = None
                packets = _packets(container, stream)
                with suppress(av.FFmpegError):
                    # Some formats land after the time asked for, so the keyframe before is asked.
                    container.seek(int(self._key_places[max(key - 1, 0), 1]), stream=stream)
                    found = next((p for p in packets if _place_of(p)[0] >= offset), None)
                if found is not None and offset >= 0 and _place_of(found) == (offset, stamp):
                    yield stream, itertools.chain([found], packets)
                    return
        with self._open() as (container, stream):
            yield stream, itertools.islice(_packets(container, stream), begin, None)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            container = open_input(f"file:{self.path.absolute()}", options=dict(_OPTIONS))
        except av.FFmpegError as error:
            raise self._unreadable(str(error.strerror).lower()) from None
        with container:
            stream = container.streams.best("video")
            if container.format.name in _NOT_FOOTAGE or not isinstance(stream, VideoStream):
                raise self._unreadable("it holds no pictures")
            if stream.codec_context is None:
                raise self._unreadable("its codec is unknown")
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"max_pixels": str(_MAX_PIXELS)}
            yield container, stream

    def _unreadable(self, cause: str) -> InputError:
        return UnreadableError(
            f"{self.path} cannot be read as a video: {cause}.\n"
            "Check that it plays and was copied whole. For single pictures, give their folder."
        )


def _decoded(
    stream: VideoStream, packet: "av.Packet[VideoStream] | None", label: int
) -> list[VideoFrame] | None:
    """The frames that are now ready, or None for damage. A frame's `pts` is its packet's label."""
    if packet is not None:
        packet.pts = label
    try:
        return note_aspect(stream.codec_context.decode(packet), stream.sample_aspect_ratio)
    except av.FFmpegError:
        return None


def _place_of(packet: "av.Packet[VideoStream]") -> tuple[int, int]:
    """The packet's byte offset in its file, or -1, and its timestamp."""
    stamp = packet.dts if packet.pts is None else packet.pts
    return -1 if packet.pos is None or stamp is None else packet.pos, stamp or 0


def _stamped_start(container: InputContainer) -> float | None:
    """When the recorder says that the file began, in seconds since 1970."""
    start_s = (container.start_time or 0) / av.time_base
    with suppress(KeyError, ValueError, OverflowError):
        if container.format.name == "dhav":
            # Dahua stamps frames with its local time, which FFmpeg reads as UTC.
            start_s = datetime.fromtimestamp(start_s, UTC).replace(tzinfo=None).timestamp()
        elif start_s < _EARLIEST_S:
            start_s = datetime.fromisoformat(container.metadata["creation_time"]).timestamp()
    return start_s if _EARLIEST_S < start_s < 4 * _EARLIEST_S else None


def _packets(container: InputContainer, stream: VideoStream) -> Iterator["av.Packet[VideoStream]"]:
    """The stream's packets, as far as the file is whole."""
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except av.FFmpegError:
        return
