"""Live input. Files and pipes go straight to the decoder.

The ffmpeg program only opens URLs, devices and inputs with options. It forwards the first audio
track at its own rate and channel count, with timestamps, and the decoder does the rest.
"""

import io
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ffmpeg

from triveni.errors import InputError
from triveni.pipeline.audio.decoder import stream_file
from triveni.pipeline.audio.libav import LOW_LATENCY_OPTIONS
from triveni.pipeline.batch import Samples

_MAX_BLOCK_SAMPLES = 1 << 15
_POLL_INTERVAL_S = 0.1
_EXIT_TIMEOUT_S = 1


class LiveSource:
    """An iterable of 16 kHz mono int16 blocks, decoded as the input arrives.

    Args:
        source: `-` for standard input, a path, a URL or a device.
        options: FFmpeg input options.
        channel: Zero-based index of the channel to keep. None averages all channels.
    """

    def __init__(self, source: str, options: Mapping[str, str], channel: int | None = None) -> None:
        self._source, self._options, self._channel = source, options, channel
        self._has_started = self._is_interrupted = False

    def handle_interrupt(self) -> None:
        """Handle SIGINT: once the source is open, end the audio as if it had reached EOF."""
        if not self._has_started:
            raise KeyboardInterrupt
        self._is_interrupted = True

    def __iter__(self) -> Iterator[Samples]:
        try:
            with self._open_source() as file:
                self._has_started = True
                yield from self._decode_source(file)
        except InputError:
            if not self._is_interrupted:
                raise

    def _decode_source(self, file: Any) -> Iterator[Samples]:
        is_pipe = not file.seekable()
        reader = _InterruptiblePipe(file, lambda: self._is_interrupted) if is_pipe else file
        for samples in stream_file(reader, self._source, self._channel, is_live=True):
            for start in range(0, len(samples), _MAX_BLOCK_SAMPLES):
                if self._is_interrupted and not is_pipe:
                    return
                yield samples[start : start + _MAX_BLOCK_SAMPLES]

    @contextmanager
    def _open_source(self) -> Iterator[Any]:
        with ExitStack() as stack:
            try:
                file = self._open_local_file(stack)
                if file is None or self._options:
                    file = stack.enter_context(self._run_ffmpeg(file))
            except OSError as error:
                raise InputError(
                    f"Cannot stream from {self._source} ({error}). "
                    "Check that it can be read, and that ffmpeg is installed."
                ) from None
            yield file

    def _open_local_file(self, stack: ExitStack) -> io.FileIO | None:
        path = Path(self._source)
        if not (self._source == "-" or path.is_file() or path.is_fifo()):
            return None
        file = io.FileIO(os.dup(sys.stdin.fileno()) if self._source == "-" else path)
        file.name = ""  # The decoder must not infer the format from the extension.
        return stack.enter_context(file)

    @contextmanager
    def _run_ffmpeg(self, file: io.FileIO | None) -> Iterator[Any]:
        """Yield the ffmpeg process's stdout. If the process fails, raise its last error message."""
        options = {**LOW_LATENCY_OPTIONS, **self._options}
        if file:  # Read it as a pipe, so that a playlist cannot open the files that it lists.
            options["protocol_whitelist"] = "pipe"
        command = (
            ffmpeg.input("pipe:" if file else self._source, **options)["a:0"]
            .output("pipe:", format="nut", acodec="pcm_f32le", flush_packets=1)
            .global_args("-nostdin", "-loglevel", "error")
            .compile()
        )
        stdin = file or subprocess.DEVNULL
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                command, bufsize=0, stdin=stdin, stdout=subprocess.PIPE, stderr=log
            ) as process,
        ):
            try:
                try:
                    yield process.stdout
                except InputError:
                    if not _has_failed(process):
                        raise
                if not self._is_interrupted and _has_failed(process):
                    log.seek(0)
                    lines = log.read().decode(errors="replace").strip().splitlines()
                    cause = lines[-1] if lines else f"ffmpeg exited with {process.returncode}"
                    raise InputError(f"Cannot stream from {self._source}: {cause}")
            finally:
                process.kill()


def _has_failed(process: subprocess.Popen[bytes]) -> bool:
    try:
        return process.wait(_EXIT_TIMEOUT_S) != 0
    except subprocess.TimeoutExpired:
        return False


class _InterruptiblePipe:
    """Returns the bytes that have arrived, and EOF once `is_interrupted()` is true."""

    def __init__(self, pipe: io.FileIO, is_interrupted: Callable[[], bool]) -> None:
        self._pipe, self._is_interrupted = pipe, is_interrupted

    def seekable(self) -> bool:
        return False

    def read(self, size: int) -> bytes:
        while not self._is_interrupted():
            if select.select([self._pipe], [], [], _POLL_INTERVAL_S)[0]:
                return self._pipe.read(size)
        return b""
