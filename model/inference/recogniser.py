"""The public transcription API. Short, long and live audio share one code path.

Axes: T frames, D model width, V the blank and the pieces, L non-speech and the languages.
"""

from __future__ import annotations

import copy
import dataclasses
import io
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from triveni.errors import InputError
from triveni.model.backend.device import GPU_MICRO_BATCH_FRAMES, choose_backend
from triveni.model.decoding.decoder import Decoder
from triveni.model.decoding.settings import Decoding
from triveni.model.heads.transducer import Transducer
from triveni.model.inference import chunking
from triveni.model.inference.chunking import TRAILING_SILENCE_SAMPLES, RecordingEnd
from triveni.model.inference.incremental import IncrementalTranscriber
from triveni.model.inference.streaming_encoder import (
    EncodedFrames,
    EncodedRecordingEnd,
    EncoderEvent,
    StreamingEncoder,
)
from triveni.model.inference.timing import RtfMeter
from triveni.model.inference.transcript import Transcript, Word
from triveni.model.inference.word_decoder import WordDecoder
from triveni.model.network import Network
from triveni.model.package.loading import load_network
from triveni.model.settings import Compute
from triveni.pipeline.batch import FRAME_SAMPLES, SAMPLE_RATE, Samples
from triveni.pipeline.text.scripts import LanguageTable, to_language_table
from triveni.pipeline.text.vocabulary import Vocabulary

if TYPE_CHECKING:  # GPU hosts that only train may lack the audio libraries.
    from triveni.pipeline.audio import Recording

CPU_CHUNK_FRAMES = 1024
STREAMING_CHUNK_FRAMES = 5
COMPILE_THRESHOLD_FRAMES = 30_000
"""Twenty minutes of audio, above which `torch.compile` saves more time than it costs."""


@dataclass(frozen=True)
class LogProbs:
    """The network outputs for one recording, at 25 frames per second, on the network's device."""

    log_probs_TV: Tensor
    """CTC log-probabilities, [frames, symbols]. Symbols index `Recogniser.vocabulary.pieces`.

    Symbol 0 is the blank.
    """
    frame_lid_TL: Tensor
    """Frame-level language log-probabilities, [frames, 1 + languages].

    Column 0 is non-speech, and the others follow `Recogniser.languages`.
    """
    posterior: list[float]
    """The recording's probability for each of `Recogniser.languages`. Empty if it has no frames."""
    encoder_output_TD: Tensor
    """The encoder's last hidden states, [frames, width], which the transducer head takes."""


class Recogniser:
    """Transcribes recordings or live audio with a trained model. Create one with `load`.

    A recording is a path, the bytes of an audio or video file, a binary file object, or a NumPy
    array or tensor. An array holds int16, or floats from -1 to 1. If it has two axes, the shorter
    is the channel axis. Channels are averaged, and audio is resampled to 16 kHz.

    Attributes:
        languages: The codes of the model's languages.
        vocabulary: The tokenizers of the output that is decoded.
        decoding: The decoding options.
        is_native: Whether the native-script output is decoded.
    """

    def __init__(
        self,
        network: Network,
        vocabulary: Vocabulary,
        languages: Sequence[str] | LanguageTable,
        chunk_frames: int = CPU_CHUNK_FRAMES,
        *,
        decoding: Decoding | None = None,
        extra_files: Mapping[str, bytes] | None = None,
        allow_compilation: bool = False,
    ) -> None:
        """Wrap a network that is already in memory.

        Args:
            network: The tower and the heads.
            vocabulary: The tokenizers that the heads were trained with.
            languages: The language codes or table, in the order of the LID outputs.
            chunk_frames: The number of frames in one forward pass.
            decoding: The decoding options. The default is `Decoding()`.
            extra_files: The package's language model files, by name.
            allow_compilation: Whether to compile the network for 20 minutes of audio or more.
        """
        self.network = network
        self.language_table = to_language_table(languages)
        self.languages = tuple(languages)
        self.chunk_frames = chunk_frames
        self.decoding = decoding or Decoding()
        native_head = network.heads.native
        self.is_native = self.decoding.uses_native_output(has_native=native_head is not None)
        transducer: Transducer | None = network.heads.transducer
        if self.is_native and native_head:
            tokenizers = {script: vocabulary.models[script] for script in native_head.script_sizes}
            vocabulary, transducer = Vocabulary(tokenizers), None
        elif native_head:  # The package's language model is trained on the native output's text.
            extra_files = None
        self.vocabulary = vocabulary
        self.decoder = Decoder(vocabulary, languages, self.decoding, extra_files or {}, transducer)
        self.allow_compilation = allow_compilation

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        *,
        decoding: Decoding | None = None,
        compute: Compute | None = None,
        tower: str | None = None,
    ) -> Self:
        """Load a trained model.

        Args:
            model: A package directory, a finished run's directory, an object store URL of either,
                or a Hugging Face Hub id (`org/name` or `hf://org/name[@revision]`).
            decoding: The decoding options. The default is `Decoding()`.
            compute: The device and precision. By default, they are selected automatically.
            tower: The directory or Hub id of the audio tower, if it has moved since training.

        Returns:
            A recogniser on the selected device.

        Raises:
            InputError: The model is missing or corrupt, the tower is not the one that it was
                trained on, or the model does not support `decoding`.
        """
        compute = compute or Compute()
        backend = choose_backend(compute)
        initial_backend = dataclasses.replace(backend, compile=bool(compute.compile))
        package, network = load_network(os.fspath(model), initial_backend, tower)
        return cls(
            network,
            Vocabulary(package.tokenizers),
            package.language_table,
            CPU_CHUNK_FRAMES if backend.device == "cpu" else GPU_MICRO_BATCH_FRAMES,
            decoding=decoding,
            extra_files=package.extra_files,
            allow_compilation=backend.compile,
        )

    def with_decoding(self, decoding: Decoding) -> Self:
        """Return a recogniser with other decoding options, which shares this one's models.

        Raises:
            InputError: The model does not support `decoding`, or its `mode` needs another network
                output than this recogniser's.
        """
        if decoding == self.decoding:
            return self
        has_native = self.network.heads.native is not None
        if decoding.uses_native_output(has_native=has_native) != self.is_native:
            raise InputError("A forward pass computes one output. Load a recogniser per --mode.")
        recogniser = copy.copy(self)
        recogniser.decoding, recogniser.decoder = decoding, self.decoder.with_settings(decoding)
        return recogniser

    @overload
    def transcribe(  # type: ignore[overload-overlap]
        self, audio: Recording, *, sample_rate: int = ...
    ) -> Transcript: ...
    @overload
    def transcribe(
        self, audio: Iterable[Recording], *, sample_rate: int = ...
    ) -> list[Transcript]: ...
    def transcribe(self, audio: Any, *, sample_rate: int = SAMPLE_RATE) -> Any:
        """Transcribe one recording, or several. Short recordings are batched.

        Args:
            audio: A recording of any length, or an iterable of recordings.
            sample_rate: The sample rate of arrays, in Hz. Files specify theirs.

        Returns:
            A `Transcript` for one recording, or a list of them in input order.

        Raises:
            InputError: A recording cannot be read. `transcribe_each` continues instead.
        """
        if _is_single_recording(audio):
            return self.transcribe([audio], sample_rate=sample_rate)[0]
        return _raise_errors(self.transcribe_each(audio, sample_rate=sample_rate))

    def transcribe_each(
        self,
        recordings: Iterable[Recording],
        *,
        sample_rate: int = SAMPLE_RATE,
        decodings: Iterable[Decoding] | None = None,
    ) -> Iterator[Transcript | InputError]:
        """Transcribe recordings lazily, and continue after any that cannot be read.

        Args:
            recordings: The recordings, which are read as they are needed.
            sample_rate: The sample rate of arrays, in Hz. Files specify theirs.
            decodings: The options of each recording, in place of this recogniser's.

        Returns:
            An iterator with each recording's `Transcript` or `InputError`, in input order.
        """
        meter = RtfMeter()
        chunks = self._encode_chunks(recordings, sample_rate, TRAILING_SILENCE_SAMPLES)
        events = meter.time_chunks(chunks)
        recognisers = None if decodings is None else map(self.with_decoding, decodings)
        return meter.attach_rtf(self._decode_transcripts(events, recognisers))

    def transcribe_with_decodings(
        self, recordings: Iterable[Recording], decodings: Sequence[Decoding]
    ) -> list[list[Transcript]]:
        """Transcribe recordings with several decoding options, running the network only once.

        Args:
            recordings: The recordings. Arrays must be at 16 kHz.
            decodings: The options to compare.

        Returns:
            For each of `decodings`, the transcripts in input order. Their `rtf` is None.

        Raises:
            InputError: A recording cannot be read, or a decoding's `mode` needs another network
                output than this recogniser's.
        """
        recognisers = map(self.with_decoding, decodings)
        chunks = self._encode_chunks(recordings, SAMPLE_RATE, TRAILING_SILENCE_SAMPLES)
        streams = itertools.tee(itertools.chain.from_iterable(chunks), len(decodings))
        columns = map(Recogniser._decode_transcripts, recognisers, streams)
        rows = [_raise_errors(row) for row in zip(*columns, strict=True)]
        return [[row[index] for row in rows] for index in range(len(decodings))]

    def follow(
        self, blocks: Iterable[ArrayLike], *, sample_rate: int = SAMPLE_RATE
    ) -> Iterator[Word]:
        """Transcribe live audio as a stream.

        Args:
            blocks: Consecutive arrays of one recording, of any sizes, as they arrive.
            sample_rate: Their sample rate, in Hz.

        Yields:
            Each word once it is final. A word is never revised.

        Raises:
            InputError: A block is not a valid audio array.
        """
        from triveni.pipeline.audio import stream_arrays

        transcriber = self.create_transcriber(streaming=True)
        for samples in stream_arrays(blocks, sample_rate):
            yield from transcriber.append_samples(samples)
        yield from transcriber.flush_words()

    def create_transcriber(self, *, streaming: bool = False) -> IncrementalTranscriber:
        """Start a recording whose samples the caller pushes.

        With `streaming` its words are those of `follow`, and otherwise those of `transcribe`.
        """
        max_frames = self.chunk_frames
        min_frames = min(STREAMING_CHUNK_FRAMES, max_frames) if streaming else max_frames
        return IncrementalTranscriber(
            chunking.ChunkSplitter(min_frames, max_frames, TRAILING_SILENCE_SAMPLES),
            StreamingEncoder(self.network, None, native=self.is_native, streaming=streaming),
            WordDecoder(self.decoder, streaming=streaming),
        )

    @overload
    def log_probs(  # type: ignore[overload-overlap]
        self, audio: Recording, *, sample_rate: int = ...
    ) -> LogProbs: ...
    @overload
    def log_probs(
        self, audio: Iterable[Recording], *, sample_rate: int = ...
    ) -> list[LogProbs]: ...
    def log_probs(self, audio: Any, *, sample_rate: int = SAMPLE_RATE) -> Any:
        """Compute the network outputs, for example for forced alignment or another decoder.

        The outputs of all recordings are held in memory. No script rule or non-speech filter is
        applied to them, and no silence is appended to the audio.

        Args:
            audio: A recording, or an iterable of recordings.
            sample_rate: The sample rate of arrays, in Hz. Files specify theirs.

        Returns:
            A `LogProbs` for one recording, or a list of them in input order.

        Raises:
            InputError: A recording cannot be read.
        """
        if _is_single_recording(audio):
            return self.log_probs([audio], sample_rate=sample_rate)[0]
        encoder_width = self.network.heads.encoder_output_width
        widths = len(self.vocabulary), 1 + len(self.languages), encoder_width
        empty = tuple(torch.zeros(0, width, device=self.network.device) for width in widths)
        results, parts = [], [empty]
        for item in self.encode_recordings(audio, sample_rate):
            if isinstance(item, EncodedFrames):
                parts.append(item)
            if not isinstance(item, EncodedRecordingEnd):
                continue
            if item.end.error:
                raise item.end.error
            log_probs_TV, frame_lid_TL, encoder_output_TD = map(torch.cat, zip(*parts, strict=True))
            results.append(LogProbs(log_probs_TV, frame_lid_TL, item.posterior, encoder_output_TD))
            parts = [empty]
        return results

    def _decode_transcripts(
        self, events: Iterable[EncoderEvent], recognisers: Iterable[Recogniser] | None = None
    ) -> Iterator[Transcript | InputError]:
        """Decode each recording of `events` with the next of `recognisers`, or with this one."""
        events, has_recognisers = iter(events), recognisers is not None
        pairs = zip(events, recognisers or itertools.repeat(self), strict=has_recognisers)
        for first_event, recogniser in pairs:
            word_decoder, words = WordDecoder(recogniser.decoder, streaming=False), []
            for event in itertools.chain([first_event], events):
                words += word_decoder.decode_event(event)
                if isinstance(event, EncodedRecordingEnd):
                    yield event.end.error or word_decoder.build_transcript(words)
                    break

    def encode_recordings(
        self, recordings: Iterable[Recording], sample_rate: int = SAMPLE_RATE
    ) -> Iterator[EncoderEvent]:
        """Yield the samples, network outputs and end marker of each recording, chunk by chunk."""
        chunks = self._encode_chunks(recordings, sample_rate, silence_samples=0)
        return itertools.chain.from_iterable(chunks)

    def _encode_chunks(
        self, recordings: Iterable[Recording], sample_rate: int, silence_samples: int
    ) -> Iterator[list[EncoderEvent]]:
        from triveni.pipeline.audio import stream_audio

        decoded = (stream_audio(recording, sample_rate) for recording in recordings)
        audio_stream = chunking.concatenate_recordings(decoded)
        if self.allow_compilation and not self.network.backend.compile:
            audio_stream = self._compile_network_if_long(audio_stream)
        static_frames = self.chunk_frames if self.network.backend.compile else None
        encoder = StreamingEncoder(self.network, static_frames, native=self.is_native)
        size = self.chunk_frames
        for chunk in chunking.split_into_chunks(audio_stream, size, size, silence_samples):
            yield encoder.encode_chunk(chunk)

    def _compile_network_if_long(
        self, audio_stream: Iterator[Samples | RecordingEnd]
    ) -> Iterator[Samples | RecordingEnd]:
        """Compile the network if the audio reaches `COMPILE_THRESHOLD_FRAMES`.

        The audio is read ahead, because a pipe has no length and a header may be wrong.
        """
        buffered: deque[Samples | RecordingEnd] = deque()
        num_samples = 0
        for item in audio_stream:
            buffered.append(item)
            num_samples += 0 if isinstance(item, RecordingEnd) else len(item)
            if num_samples >= COMPILE_THRESHOLD_FRAMES * FRAME_SAMPLES:
                self.network.compile_modules()
                break
        return itertools.chain((buffered.popleft() for _ in range(len(buffered))), audio_stream)


def _raise_errors(results: Iterable[Transcript | InputError]) -> list[Transcript]:
    transcripts = []
    for result in results:
        if isinstance(result, InputError):
            raise result
        transcripts.append(result)
    return transcripts


def _is_single_recording(audio: object) -> bool:
    return isinstance(audio, (str, os.PathLike, bytes, io.IOBase, np.ndarray, Tensor))
