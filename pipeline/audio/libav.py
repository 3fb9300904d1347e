"""Decode blocks with FFmpeg's libraries, keeping every sample at its timestamp."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO

import av
import numpy as np
from av.container import InputContainer

from triveni.pipeline.audio.conversion import AudioBlock
from triveni.pipeline.audio.errors import AudioDecodeError
from triveni.pipeline.batch import SAMPLE_RATE

LOW_LATENCY_OPTIONS = {"analyzeduration": "100000", "max_probe_packets": "1"}
"""By default FFmpeg analyzes several seconds of input before it returns a packet."""

_JITTER_S = 0.1
_MAX_GAP_S = 3600
_MAX_TRANSPORT_STREAM_GAP_S = 10
_MAX_SILENCE_RATIO = 100
_TIMESTAMP_RESET_S = 1
_MAX_SHORTFALL_S = 0.5
_ELEMENTARY_FORMATS = ("aac", "mp3", "wav")
"""Their timestamps are only sums of packet durations."""
_MONO_FLOAT = "fltp", "mono"
_MP3_TAG_OR_PADDING = re.compile(rb"\0*+(ID3|TAG|APETAGEX|LYRICS|\Z)")


@dataclass
class DecodeStatistics:
    """Corruption and gaps found while decoding one file."""

    corrupt_packet_count: int = 0
    corrupt_s: float = 0
    """The duration of those packets, as stated or as estimated from their size."""
    gap_s: float = 0
    """The duration of the silence that was inserted, for any reason."""

    def count_gaps_as_corrupt(self) -> None:
        """Attribute all inserted silence to corruption that the demuxer did not report."""
        self.corrupt_packet_count = max(self.corrupt_packet_count, 1)
        self.corrupt_s = max(self.corrupt_s, self.gap_s)


@contextmanager
def open_container(file: IO[bytes], **options: str) -> Iterator[InputContainer]:
    """Open `file` with the FFmpeg demuxer `options`, and require an audio track."""
    # A playlist must not make FFmpeg open the files and URLs that it lists.
    options["protocol_whitelist"] = "none"
    with closing(av.open(file, "r", container_options=options)) as container:
        if not container.streams.audio:
            raise AudioDecodeError("it has no audio track")
        yield container


def read_blocks(
    file: IO[bytes], statistics: DecodeStatistics, *, has_duration: bool = False, **options: str
) -> Iterator[AudioBlock]:
    """Decode the first audio track. Timestamp gaps and corrupt packets become silence.

    `has_duration` means that the container's duration is exact, so a shortfall is corruption.
    """
    with open_container(file, **options) as container:
        track, start_s = container.streams.audio[0], (container.start_time or 0) / av.time_base
        frames = _decode_frames(container, statistics)
        if container.streams.video and (first := next(frames, None)):
            frames = itertools.chain([first], frames)
            # Silence until the track starts keeps subtitles aligned with the video.
            delay_s = min(_get_track_start_s(track, first[0], start_s) - start_s, _MAX_GAP_S)
            delay_s = round(100 * delay_s) / 100
            yield from _generate_silence(delay_s, SAMPLE_RATE, _count_track_channels(track))
        sample_count, end_s = 0, start_s
        for block in _fill_gaps(frames, container.format.name, statistics):
            sample_count += len(block.samples_TC)
            end_s += len(block.samples_TC) / block.sample_rate
            yield block
        if container.format.name == "flac":
            if sample_count < (track.duration or 0):
                raise AudioDecodeError("it is truncated, so copy or record it again")
            if statistics.gap_s:  # The parser omits corrupt frames without an error.
                statistics.count_gaps_as_corrupt()
        missing_s = (container.duration or 0) / av.time_base - end_s
        if has_duration and len(container.streams) == 1 and missing_s > _MAX_SHORTFALL_S:
            statistics.corrupt_packet_count += 1
            statistics.corrupt_s += missing_s


def count_channels(file: IO[bytes]) -> int:
    """Return the channel count of the first audio track."""
    with open_container(file) as container:
        return _count_track_channels(container.streams.audio[0])


def convert_frame(frame: av.AudioFrame, converter: av.AudioResampler) -> Iterator[AudioBlock]:
    """Convert `frame` to blocks with `converter`, which must output packed float32.

    Raises:
        ValueError: If the frame's format differs from the converter's earlier input.
    """
    for packed in converter.resample(frame):
        yield AudioBlock(packed.rate, packed.to_ndarray().reshape(packed.samples, -1))


def _count_track_channels(track: av.AudioStream) -> int:
    return track.codec_context.channels if track.codec_context else 0


def _get_track_start_s(track: av.AudioStream, first_frame: av.AudioFrame, default: float) -> float:
    """Return the start time. Low-latency probing underestimates it for a track that starts late."""
    start_ticks, time_base = track.start_time, track.time_base
    start_s = float(start_ticks * time_base) if start_ticks and time_base else default
    frame_s = first_frame.time or 0
    return frame_s if frame_s > start_s + _JITTER_S else start_s


def _decode_frames(
    container: InputContainer, statistics: DecodeStatistics
) -> Iterator[tuple[av.AudioFrame, float]]:
    """Yield each frame, with the duration of the corrupt packets directly before it."""
    track, format_name = container.streams.audio[0], container.format.name
    if format_name == "flac":
        track.codec_context.options = {"err_detect": "crccheck+explode"}
    decoded_s, decoded_bytes, skipped_s = 0.0, 0, 0.0
    for packet in container.demux(track):
        try:
            frames = track.decode(packet)
        except (MemoryError, av.error.DecoderNotFoundError):
            raise
        except av.FFmpegError:  # Decoders report corrupt data under many error codes.
            if format_name == "mp3" and _MP3_TAG_OR_PADDING.match(bytes(packet)):
                continue
            statistics.corrupt_packet_count += 1
            if format_name in _ELEMENTARY_FORMATS:  # A corrupt packet may span many frames.
                skipped_s += packet.size * decoded_s / max(decoded_bytes, 1)
            else:
                duration_s = float((packet.duration or 0) * (track.time_base or 0))
                skipped_s += duration_s
                statistics.corrupt_s += duration_s
            continue
        decoded_bytes += packet.size
        for frame in frames:
            # Only here, because data after the last frame of an elementary stream is not audio.
            statistics.corrupt_s += skipped_s * (format_name in _ELEMENTARY_FORMATS)
            yield frame, skipped_s
            decoded_s, skipped_s = decoded_s + frame.samples / frame.rate, 0.0


def _fill_gaps(
    frames: Iterable[tuple[av.AudioFrame, float]], format_name: str, statistics: DecodeStatistics
) -> Iterator[AudioBlock]:
    """Convert frames to blocks, with silence wherever audio is missing before one."""
    max_gap_s = _MAX_TRANSPORT_STREAM_GAP_S if format_name == "mpegts" else _MAX_GAP_S
    jitter_s = 1e-6 if format_name == "flac" else _JITTER_S  # FLAC numbers every sample.
    origin_s, decoded_s = None, 0.0
    # A broadcast, or concatenated files, may change format in mid-stream.
    for frame_format, group in itertools.groupby(frames, lambda pair: _get_frame_format(pair[0])):
        converter, is_mono_float = av.AudioResampler(format="flt"), frame_format[:2] == _MONO_FLOAT
        for frame, gap_s in group:
            if frame.time is not None and format_name not in _ELEMENTARY_FORMATS:
                offset_s = frame.time - decoded_s - statistics.gap_s
                if origin_s is None or not -_TIMESTAMP_RESET_S < offset_s - origin_s <= max_gap_s:
                    origin_s = offset_s
                elif gap_s or offset_s - origin_s > jitter_s:
                    gap_s = max(offset_s - origin_s, 0)
            statistics.gap_s += gap_s
            if statistics.gap_s > _MAX_GAP_S + _MAX_SILENCE_RATIO * decoded_s:
                raise AudioDecodeError(
                    f"it has {statistics.gap_s:.0f} s of gaps in {decoded_s:.0f} s of audio"
                )
            if gap_s:
                yield from _generate_silence(gap_s, frame.rate, frame.layout.nb_channels)
            decoded_s += frame.samples / frame.rate
            if is_mono_float:  # The converter would only copy it, in a fifth of the total time.
                samples_T = np.frombuffer(frame.planes[0], np.float32, frame.samples)
                yield AudioBlock(frame.rate, samples_T[:, None])
            else:
                yield from convert_frame(frame, converter)


def _get_frame_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.rate


def _generate_silence(
    duration_s: float, sample_rate: int, channel_count: int
) -> Iterator[AudioBlock]:
    for remaining in range(round(duration_s * sample_rate), 0, -sample_rate):
        shape = min(remaining, sample_rate), channel_count
        yield AudioBlock(sample_rate, np.zeros(shape, np.float32))
