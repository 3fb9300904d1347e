"""Encoded audio in ordinary formats, and with the defects that recorders and transfers cause."""

import io
import struct
import subprocess

import numpy as np
import soundfile

from tests.support.models import synthesize_speech

SPEECH_SAMPLES = synthesize_speech(3)
FFMPEG_VIDEO_OPTIONS = "-map 0 -map 1 -c:v mpeg4"
FORMATS_WITH_DURATION_HEADER = {
    "u8.wav": "-c:a pcm_u8 -ar 8000",
    "s16.wav": "",
    "s24.wav": "-c:a pcm_s24le -ar 96000 -ac 6",
    "s32.wav": "-c:a pcm_s32le -ar 192000",
    "float.wav": "-c:a pcm_f32le -ar 44100 -ac 2",
    "mulaw.wav": "-c:a pcm_mulaw -ar 8000",
    "rf64.wav": "-rf64 always",
    "a.w64": "",
    "a.aiff": "",
    "a.au": "",
    "a.flac": "-ar 192000 -ac 2",
    "mono.flac": "",
    "mono.mp3": "",
    "stereo.mp3": "-ar 44100 -ac 2 -q:a 5",
    "a.m4a": "-ar 22050",
    "surround.m4a": "-ac 6 -movflags +faststart",
    "fragments.m4a": "-movflags empty_moov -frag_duration 700000",
    "a.opus": "-page_duration 100000",
    "a.ogg": "",
    "a.webm": "-ar 48000",
    "video.mp4": f"{FFMPEG_VIDEO_OPTIONS} -movflags +faststart",
    "video.mkv": f"{FFMPEG_VIDEO_OPTIONS} -c:a flac",
}
FORMATS = FORMATS_WITH_DURATION_HEADER | {
    "a.amr": "-ar 8000",
    "bare.mp3": "-write_xing 0",
    "a.aac": "",
}
_GAP = "-af asetpts=PTS+gte(T\\,1.5)*2/TB"
_OTHER_OUTPUTS = {
    "late.mkv": f"{FFMPEG_VIDEO_OPTIONS} -c:a flac -af asetpts=PTS+2/TB",
    "gap.mka": f"-c:a flac {_GAP}",
    "gap.opus": f"-page_duration 100000 {_GAP}",
    "long.m4a": "-af aloop=3:48000",
    "long.aac": "-af aloop=3:48000",
    "long.mp3": "-af aloop=3:48000",
    "long.flac": "-af aloop=3:48000",
    "long.opus": "-af aloop=3:48000 -page_duration 200000",
    "long.webm": "-af aloop=3:48000 -cluster_time_limit 500",
    "tracks.mka": "-map 0 -map 2 -c:a flac -disposition:a:0 0 -disposition:a:1 default",
}


def encode_formats(directory):
    """Write every format with one ffmpeg process, and return the content by file name."""
    options = FORMATS | _OTHER_OUTPUTS
    inputs = "-f s16le -ar 16000 -i - -f lavfi -i color=s=16x16:r=2:d=3 -f lavfi -t 3 -i anullsrc"
    outputs = [f"{'-map 0' * ('-map' not in o)} {o} {name}" for name, o in options.items()]
    command = f"ffmpeg -v error {inputs} {' '.join(outputs)}".split()
    subprocess.run(command, input=SPEECH_SAMPLES.tobytes(), cwd=directory, check=True)
    return {name: (directory / name).read_bytes() for name in options}


def encode_wav(samples, subtype="PCM_16"):
    """Encode `samples` as a 16 kHz WAV file with the libsndfile `subtype`."""
    soundfile.write(file := io.BytesIO(), samples, 16_000, subtype, format="WAV")
    return file.getvalue()


def set_wav_data_size(wav, size):
    """Return `wav` with the size field of its data chunk overwritten."""
    offset = wav.index(b"data") + 4
    return wav[:offset] + struct.pack("<I", size) + wav[offset + 4 :]


def zero_byte_range(data, offset, length):
    """Return `data` with `length` bytes from `offset` set to zero."""
    return data[:offset] + bytes(length) + data[offset + length :]


def create_defective_files(encoded_files):
    """Return by defect name the encoded file and its expected samples."""
    speech = SPEECH_SAMPLES
    wav, float_samples = encode_wav(speech), speech.astype(np.float32)
    spiked = float_samples / 32768
    spiked[100] = 1e4
    return {
        "inverted channel": (encode_wav(np.c_[speech, -speech]), speech),
        "two inverted channels of three": (encode_wav(np.c_[speech, -speech, -speech]), speech),
        "overstated size": (set_wav_data_size(wav, len(wav)), speech),
        "size overstated by two samples": (set_wav_data_size(wav, 2 * len(speech) + 4), speech),
        "understated size": (set_wav_data_size(wav, 32_000), speech),
        "zero size": (set_wav_data_size(wav, 0), speech),
        "placeholder size": (set_wav_data_size(wav, 0xFFFF_FFFF), speech),
        "trailing metadata": (wav + b"LIST" + struct.pack("<I", 901) + b"x" * 902, speech),
        "trailing ID3v1 tag": (wav + b"TAG" + b"x" * 125, speech),
        "trailing zeros": (wav + bytes(4000), speech),
        "concatenated WAV": (wav + wav, np.tile(speech, 2)),
        "float on the int16 scale": (encode_wav(float_samples, "FLOAT"), speech),
        "float on the int32 scale": (encode_wav(float_samples * 65536, "DOUBLE"), speech),
        "float with one spike": (
            encode_wav(spiked, "FLOAT"),
            np.r_[speech[:100], 32767, speech[101:]],
        ),
        "second track is the default": (encoded_files["tracks.mka"], speech),
        "audio starts after video": (encoded_files["late.mkv"], np.pad(speech, (32_000, 0))),
    }
