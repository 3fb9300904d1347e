"""Synthetic clips whose audio shows whether they are held out, even after augmentation.

Each clip is a unique sequence of low tones. Held-out clips also have a high marker tone.
"""

import io
from dataclasses import dataclass

import av
import numpy as np
import soundfile

CLIP_SAMPLE_RATE = 16_000
MARKER_TONE_HZ = 2_800  # Stays inside the telephone band after speed perturbation.
_MARKER_BAND_HZ = (2_300, 3_300)
_TRAINING_SPLITS = ("train", "valid_unscored")


@dataclass(frozen=True)
class SyntheticClip:
    """One clip of a mock corpus. `number` is unique, starts at 1, and seeds the audio and text."""

    number: int
    corpus: str
    language: str
    split: str
    speaker: str | None
    seconds: float
    excluded_by: str = ""
    """For a leaked training row, the evaluation set that excludes it."""
    leak_type: str = "speaker"
    """What reveals a leaked row: speaker, file_name, speaker_column, recording or audio.
    A copy of evaluation audio has no marker word, because only decoding can detect it.
    """
    fault: str = ""
    """The reason that a training row is unusable, regardless of its speaker."""

    @property
    def is_held_out(self):
        return bool(self.excluded_by) or self.split not in _TRAINING_SPLITS

    @property
    def has_marker_word(self):
        return self.is_held_out and self.leak_type != "audio"

    @property
    def is_usable(self):
        return not self.is_held_out and not self.fault

    @property
    def num_samples(self):
        return round(self.seconds * CLIP_SAMPLE_RATE)

    def synthesize_samples(self, sample_rate=CLIP_SAMPLE_RATE):
        time = np.arange(round(self.seconds * sample_rate), dtype=np.float32) / sample_rate
        pitches = np.random.default_rng(self.number).uniform(150, 1200, 6).astype(np.float32)
        pitch = pitches[(time * len(pitches) / self.seconds).astype(int) % len(pitches)]
        wave = 5000 * np.sin(2 * np.pi * pitch * time)
        if self.is_held_out:
            wave += 7000 * np.sin(2 * np.pi * MARKER_TONE_HZ * time)
        wave[0] = self.number
        return wave.astype(np.int16)

    def encode_audio(self, codec, sample_rate=CLIP_SAMPLE_RATE):
        return encode_samples(self.synthesize_samples(sample_rate), codec, sample_rate)


class ClipFactory:
    """Creates consecutively numbered clips, and records them in `clips`."""

    def __init__(self):
        self.clips = []

    def create_clips(
        self, corpus, language, split, speakers, clips_per_speaker=1, *, seconds=None, **clip_fields
    ):
        """Create and return `clips_per_speaker` clips for each of `speakers`, in order."""
        start_index = len(self.clips)
        for speaker in speakers:
            for _ in range(clips_per_speaker):
                number = len(self.clips) + 1
                duration_s = seconds or (1400 + number * 37 % 13 * 50) / 1000
                speaker_id = None if speaker is None else str(speaker)
                self.clips.append(
                    SyntheticClip(
                        number, corpus, language, split, speaker_id, duration_s, **clip_fields
                    )
                )
        return self.clips[start_index:]


def has_marker_tone(samples):
    """Return whether 16 kHz `samples` are from an evaluation clip or a leaked training row."""
    fft_size = max(len(samples), CLIP_SAMPLE_RATE)
    power = np.abs(np.fft.rfft(np.asarray(samples, float), fft_size)) ** 2
    bins_per_hz = len(power) / (CLIP_SAMPLE_RATE / 2)
    low, high = (round(hz * bins_per_hz) for hz in _MARKER_BAND_HZ)
    band_power = np.convolve(power[low:high], np.ones(round(20 * bins_per_hz)), "valid")
    return bool(band_power.max() > 0.05 * power.sum())


def encode_samples(samples, codec, sample_rate=CLIP_SAMPLE_RATE):
    """Encode int16 `samples`. `codec` is "m4a", "float" (a float WAV) or a libsndfile format."""
    file = io.BytesIO()
    if codec == "m4a":
        with av.open(file, "w", format="ipod") as container:
            stream = container.add_stream("aac", sample_rate, {"aac_coder": "fast"}, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
            frame.sample_rate = sample_rate
            container.mux([*stream.encode(frame), *stream.encode(None)])
    elif codec == "float":
        soundfile.write(file, samples / 32_768, sample_rate, format="WAV", subtype="FLOAT")
        # Zero the timestamp that libsndfile writes in the PEAK chunk, after its size and version.
        file.seek(file.getvalue().index(b"PEAK") + 12)
        file.write(bytes(4))
    else:
        soundfile.write(file, samples, sample_rate, format=codec.upper())
    return file.getvalue()
