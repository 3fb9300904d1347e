"""The WebSocket `/v1/audio/stream`: receive PCM, and send each word once it is final.

The client sends binary messages, and then the text message `{"type": "end"}`. The server sends a
`word` event for each word, and then a `done` or an `error` event.
"""

import json
import time
from contextlib import suppress

from anyio import to_thread
from fastapi import APIRouter
from starlette.status import WS_1000_NORMAL_CLOSURE
from starlette.websockets import WebSocket, WebSocketDisconnect

from triveni.jobs.serving.concurrency import enforce_timeout, run_with_monitor
from triveni.jobs.serving.context import Context, ServerContext
from triveni.jobs.serving.errors import ApiError, InvalidParameterError, SizeLimitError
from triveni.jobs.serving.parameters import configure_recogniser
from triveni.jobs.serving.pcm import PCM_DTYPE, PcmBuffer, PcmResampler
from triveni.jobs.serving.responses import Record, to_word_record
from triveni.model.inference.incremental import IncrementalTranscriber
from triveni.model.inference.transcript import Word
from triveni.pipeline.batch import SAMPLE_RATE, Samples

SUBPROTOCOL = "triveni"
SAMPLE_RATES = range(8_000, 192_001)
MAX_MESSAGE_BYTES = 1 << 20
MAX_BLOCK_SECONDS = 10
"""The most audio in one task, so that a client that sends faster than real time gains little."""
ERROR_CLOSE_CODE_OFFSET = 4000
"""After an `error` event, the close code is this plus the HTTP status."""

router = APIRouter()


@router.websocket("/v1/audio/stream")
async def stream_transcription(websocket: WebSocket, context: Context) -> None:
    """An `ApiError` before `accept` rejects the handshake with an HTTP response."""
    with context.streams.reserve_slot(), suppress(WebSocketDisconnect):
        parameters = websocket.query_params
        sample_rate = _parse_sample_rate(parameters.get("sample_rate", str(SAMPLE_RATE)))
        recogniser = await to_thread.run_sync(
            configure_recogniser, context.recogniser, parameters, limiter=context.thread_limiter
        )
        # Not on the inference thread, whose queue may be longer than a client's handshake timeout.
        transcriber = recogniser.create_transcriber(streaming=True)
        offered_subprotocols = websocket.scope.get("subprotocols", ())
        await websocket.accept(SUBPROTOCOL if SUBPROTOCOL in offered_subprotocols else None)
        await _StreamSession(websocket, context, transcriber, sample_rate).run_session()


class _StreamSession:
    """One task receives audio into a buffer, while another transcribes from it."""

    def __init__(
        self,
        websocket: WebSocket,
        context: ServerContext,
        transcriber: IncrementalTranscriber,
        sample_rate: int,
    ) -> None:
        self._websocket, self._context, self._limits = websocket, context, context.limits
        self._transcriber, self._sample_rate = transcriber, sample_rate
        self._buffer = PcmBuffer(MAX_BLOCK_SECONDS * sample_rate)
        self._resampler = PcmResampler(sample_rate)
        self._received_bytes = 0

    @property
    def _received_s(self) -> float:
        return self._received_bytes // PCM_DTYPE.itemsize / self._sample_rate

    async def run_session(self) -> None:
        try:
            await run_with_monitor(self._send_words(), self._receive_audio())
            event, close_code = (
                {"type": "done", "duration": self._received_s},
                WS_1000_NORMAL_CLOSURE,
            )
        except ApiError as error:
            event = {"type": "error", **error.to_record()}
            close_code = ERROR_CLOSE_CODE_OFFSET + error.status
        with suppress(ApiError):  # The client has stopped reading.
            await self._send_event(event)
            await self._websocket.close(close_code)

    async def _receive_audio(self) -> None:
        start, max_seconds = time.monotonic(), self._limits.max_stream_seconds
        while (data := await self._receive_pcm()) is not None:
            self._received_bytes += len(data)
            if max(self._received_s, time.monotonic() - start) > max_seconds:
                message = f"The stream exceeds --max-stream-seconds={max_seconds:g}."
                raise SizeLimitError("stream_too_long", message)
            await self._buffer.write_bytes(data)
        await self._buffer.close()

    async def _receive_pcm(self) -> bytes | None:
        """Return the next binary message, or None after the `end` message."""
        async with enforce_timeout("idle_timeout", self._limits.idle_timeout):
            message = await self._websocket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        data: bytes | None = message.get("bytes")
        if len(data or message.get("text") or "") > MAX_MESSAGE_BYTES:
            raise SizeLimitError(
                "message_too_large", f"A message exceeds {MAX_MESSAGE_BYTES} bytes."
            )
        if data is None and not _is_end_message(message["text"]):
            raise InvalidParameterError("type", 'The only valid text message is {"type": "end"}.')
        return data

    async def _send_words(self) -> None:
        is_last = False
        while not is_last:
            samples = await self._buffer.read_samples()
            is_last = not len(samples)
            words = await self._context.scheduler.run_task(self._transcribe_block, samples, is_last)
            self._context.metrics.audio_seconds.labels("stream").inc(
                len(samples) / self._sample_rate
            )
            for word in words:
                await self._send_event({"type": "word", **to_word_record(word)})

    def _transcribe_block(self, samples: Samples, is_last: bool) -> list[Word]:
        resampled = self._resampler.resample_block(samples, is_last=is_last)
        words = self._transcriber.append_samples(resampled)
        return words + self._transcriber.flush_words() if is_last else words

    async def _send_event(self, event: Record) -> None:
        async with enforce_timeout("idle_timeout", self._limits.idle_timeout):
            await self._websocket.send_json(event)


def _parse_sample_rate(text: str) -> int:
    with suppress(ValueError):
        if (sample_rate := int(text)) in SAMPLE_RATES:
            return sample_rate
    message = f"sample_rate must be from {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]}, not {text!r}."
    raise InvalidParameterError("sample_rate", message)


def _is_end_message(text: str) -> bool:
    try:
        return json.loads(text) == {"type": "end"}
    except (ValueError, RecursionError):
        return False
