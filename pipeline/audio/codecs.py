"""Round trips through telephone codecs that preserve each clip's length and alignment.

Each clip gets a new encoder, so its result does not depend on the other clips in its batch.
"""

import io
import itertools
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import av
import ffmpeg
import numpy as np
import soundfile
import soxr

from triveni.errors import InputError, TriveniError, format_suggestion
from triveni.pipeline import audio
from triveni.pipeline.augment_settings import CODEC_BIT_RATES, CodecSpec
from triveni.pipeline.batch import SAMPLE_RATE, Samples

CLIPS_PER_PROCESS = 32
"""Limits the open file count and the command line length of one ffmpeg process."""

_TELEPHONE_RATE = 8_000
_AMR_DELAY_SAMPLES = SAMPLE_RATE * 5 // 1000
"""The encoder's 5 ms lookahead, which the AMR file format does not record."""
_FLUSH_SAMPLES = SAMPLE_RATE // 25
"""Silence appended to a clip, to flush its end through the encoder's lookahead."""
_REMEDIES = {
    "gsm": "Install soundfile from its wheel, whose libsndfile has GSM 6.10",
    "opus": "Install av and soundfile from their wheels, which have libopus",
    "amr": "Install an ffmpeg with libopencore_amrnb (on Debian or Ubuntu: "
    "apt-get install ffmpeg libavcodec-extra)",
}

_EncodeJob = tuple[Samples, int]  # A clip and its bit rate.


class CodecError(TriveniError):
    """A codec is unavailable on this node. No row can cause this, so it stops the run."""


def apply_codecs(clips: Sequence[Samples], codecs: Sequence[CodecSpec | None]) -> list[Samples]:
    """Encode and decode each clip with its codec. A clip whose codec is None is unchanged."""
    results = list(clips)
    for name in CODEC_BIT_RATES:
        bit_rates = {
            i: spec.bit_rate for i, spec in enumerate(codecs) if spec and spec.name == name
        }
        jobs = [(np.pad(clips[i], (0, _FLUSH_SAMPLES)), rate) for i, rate in bit_rates.items()]
        for i, decoded in zip(bit_rates, _round_trip_clips(name, jobs), strict=True):
            results[i] = decoded[: len(clips[i])]
    return results


def find_codec_errors(codec_names: Iterable[str]) -> list[str]:
    """Return an error message for each codec in `codec_names` that does not work on this node."""
    messages, silence = [], np.zeros(SAMPLE_RATE // 10, np.int16)
    for name in dict.fromkeys(codec_names):
        if name not in CODEC_BIT_RATES:
            messages.append(f"Unknown codec {name!r}. {format_suggestion(name, CODEC_BIT_RATES)}")
            continue
        try:
            apply_codecs([silence], [CodecSpec(name, CODEC_BIT_RATES[name][0])])
        except CodecError as error:
            messages.append(str(error))
    return messages


def _round_trip_clips(name: str, jobs: Sequence[_EncodeJob]) -> list[Samples]:
    encode = {"gsm": _encode_gsm, "opus": _encode_opus, "amr": _encode_amr}[name]
    delay = _AMR_DELAY_SAMPLES if name == "amr" else 0
    try:
        return [audio.decode_audio(data)[delay:] for data in encode(jobs)]
    except MemoryError:  # PyAV's MemoryError is also an FFmpegError.
        raise
    except ffmpeg.Error as error:
        lines = error.stderr.decode(errors="replace").strip().splitlines()
        cause = f"ffmpeg error: {lines[0]}" if lines else "ffmpeg failed without a message"
    except (OSError, ValueError, InputError, av.FFmpegError, soundfile.SoundFileError) as error:
        cause = str(error)
    raise CodecError(
        f"The {name} codec cannot be encoded ({cause}). "
        f"{_REMEDIES[name]}, or remove {name} from augment.codecs."
    )


def _encode_gsm(jobs: Sequence[_EncodeJob]) -> Iterable[bytes]:
    for clip, _ in jobs:
        file, narrowband = io.BytesIO(), _resample_to_8_khz(clip)
        soundfile.write(file, narrowband, _TELEPHONE_RATE, format="WAV", subtype="GSM610")
        yield file.getvalue()


def _encode_opus(jobs: Sequence[_EncodeJob]) -> Iterable[bytes]:
    """Encode as Ogg, which records the encoder delay so that the decoder removes it."""
    for clip, bit_rate in jobs:
        file = io.BytesIO()
        with av.open(file, "w", format="ogg") as container:
            options = {"b": str(bit_rate), "compression_level": "0", "application": "voip"}
            stream = container.add_stream("libopus", SAMPLE_RATE, options, layout="mono")
            frame = av.AudioFrame.from_ndarray(clip[None], format="s16", layout="mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        yield file.getvalue()


def _encode_amr(jobs: Sequence[_EncodeJob]) -> Iterable[bytes]:
    """Encode with the ffmpeg program, because no wheel includes an AMR encoder.

    Starting ffmpeg takes longer than encoding a clip, so one process splits one input into clips,
    each with its own encoder and output file. One input per clip would start one thread per clip.
    """
    resampled = ((_resample_to_8_khz(clip), bit_rate) for clip, bit_rate in jobs)
    for batch in itertools.batched(resampled, CLIPS_PER_PROCESS):
        source = ffmpeg.input("pipe:", format="s16le", ar=_TELEPHONE_RATE, ac=1, threads=1)
        copies = source.filter_multi_output("asplit")
        with tempfile.TemporaryDirectory(prefix="triveni-amr-") as directory:
            files = [Path(directory, f"{i}.amr") for i in range(len(batch))]
            outputs, start = [], 0
            for i, (clip, bit_rate) in enumerate(batch):
                outputs.append(
                    copies[i]
                    .filter("atrim", start_sample=start, end_sample=start + len(clip))
                    .filter("asetpts", "PTS-STARTPTS")
                    .output(str(files[i]), acodec="libopencore_amrnb", ab=bit_rate, threads=1)
                )
                start += len(clip)
            command = ffmpeg.merge_outputs(*outputs).global_args(
                "-nostdin", "-loglevel", "error", "-filter_complex_threads", "1"
            )
            command.run(input=b"".join(clip.astype("<i2").data for clip, _ in batch), quiet=True)
            yield from (file.read_bytes() for file in files)


def _resample_to_8_khz(clip: Samples) -> Samples:
    # In float32, because soxr dithers int16 output.
    narrowband = soxr.resample(clip.astype(np.float32), SAMPLE_RATE, _TELEPHONE_RATE)
    limits = np.iinfo(np.int16)
    return np.rint(narrowband).clip(limits.min, limits.max).astype(np.int16)
