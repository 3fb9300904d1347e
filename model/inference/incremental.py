"""Transcribe one recording from pushed blocks, so that one thread can interleave many."""

from collections.abc import Iterable, Sequence

from triveni.model.inference.chunking import AudioChunk, ChunkSplitter, RecordingEnd
from triveni.model.inference.streaming_encoder import StreamingEncoder
from triveni.model.inference.transcript import Transcript, Word
from triveni.model.inference.word_decoder import WordDecoder
from triveni.pipeline.batch import Samples


class IncrementalTranscriber:
    """The state of one recording. Create one with `Recogniser.create_transcriber`."""

    def __init__(
        self, splitter: ChunkSplitter, encoder: StreamingEncoder, word_decoder: WordDecoder
    ) -> None:
        self._splitter, self._encoder, self._word_decoder = splitter, encoder, word_decoder
        self._sample_count = 0

    def append_samples(self, samples: Samples) -> list[Word]:
        """Process the next 16 kHz samples, and return the words that have become final."""
        self._sample_count += len(samples)
        return self._transcribe_chunks(self._splitter.append_samples(samples))

    def flush_words(self) -> list[Word]:
        """End the recording, and return its remaining words."""
        end = RecordingEnd(self._sample_count)
        chunks = [*self._splitter.end_recording(end), *self._splitter.flush_chunks()]
        return self._transcribe_chunks(chunks)

    def build_transcript(self, words: Sequence[Word]) -> Transcript:
        """Return the transcript of all the returned `words`, after `flush_words`."""
        return self._word_decoder.build_transcript(words)

    def _transcribe_chunks(self, chunks: Iterable[AudioChunk]) -> list[Word]:
        events = (event for chunk in chunks for event in self._encoder.encode_chunk(chunk))
        return [word for event in events for word in self._word_decoder.decode_event(event)]
