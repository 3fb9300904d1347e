"""Text-to-audio synthesizers. Each `speaker` index selects a distinct voice."""

import subprocess

import numpy as np

from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.seeding import derive_rng

ESPEAK_VARIANTS = ("m1", "f1", "m2", "f2", "m4", "f4", "m5", "f5", "m6", "m7", "m3", "f3")
TONE_SECONDS = 0.08


def synthesize_espeak(text: str, language: str, speaker: int) -> Samples:
    """Synthesize speech with espeak-ng, at a speed and pitch seeded by `text` and `speaker`."""
    rng = derive_rng("espeak", text, speaker)
    voice = f"{language}+{ESPEAK_VARIANTS[speaker]}"
    speed, pitch = rng.integers(135, 165), rng.integers(35, 65)
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch)]
    try:
        process = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    except FileNotFoundError:
        raise InputError(
            "The demo requires espeak-ng, which is not installed. "
            "Install it with apt-get, dnf or brew."
        ) from None
    return audio.decode_audio(process.stdout)


def synthesize_tones(text: str, language: str, speaker: int) -> Samples:
    """Synthesize one tone per character: a fast, learnable substitute for speech."""
    pitches = [200 + 50 * (ord(character) % 128) + speaker for character in text]
    cycles = np.cumsum(np.repeat(pitches, round(TONE_SECONDS * SAMPLE_RATE))) / SAMPLE_RATE
    return (8000 * np.sin(2 * np.pi * cycles)).astype(np.int16)
