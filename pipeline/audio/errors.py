"""Errors that depend only on the audio data, never on the machine that decodes it."""

from collections.abc import Iterator
from contextlib import contextmanager

import av
import soundfile

from triveni.errors import InputError


class AudioDecodeError(InputError):
    """The data is not audio, or is corrupt. The message is a clause about "it"."""


class RecordingDecodeError(InputError):
    """An `AudioDecodeError` whose message is a sentence that names the recording."""


class AudioTooLongError(InputError):
    """The duration exceeds `max_seconds`."""


@contextmanager
def translate_decode_errors() -> Iterator[None]:
    """Raise the errors of libsndfile and FFmpeg as `AudioDecodeError`."""
    try:
        yield
    except MemoryError:  # PyAV's MemoryError is also an FFmpegError.
        raise
    except soundfile.LibsndfileError as error:
        raise AudioDecodeError(f"it is corrupt or truncated ({error.error_string})") from None
    except av.FFmpegError as error:
        raise AudioDecodeError(f"it is corrupt, or not audio ({error.strerror})") from None
