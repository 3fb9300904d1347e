"""`POST /v1/audio/transcriptions`: transcribe an uploaded file."""

from contextlib import AsyncExitStack
from typing import NoReturn

from anyio import to_thread
from fastapi import APIRouter
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from triveni.jobs.serving.concurrency import run_with_monitor
from triveni.jobs.serving.context import Context, ServerContext
from triveni.jobs.serving.decoded_audio import DecodedAudio, decode_upload
from triveni.jobs.serving.errors import InvalidParameterError
from triveni.jobs.serving.parameters import configure_recogniser, parse_response_options
from triveni.jobs.serving.responses import render_response
from triveni.jobs.serving.uploads import receive_form
from triveni.model.inference.recogniser import Recogniser
from triveni.model.inference.transcript import Transcript

CLIENT_DISCONNECTED_STATUS = 499
"""nginx's convention. It appears only in the metrics."""

router = APIRouter()


@router.post("/v1/audio/transcriptions")
async def create_transcription(request: Request, context: Context) -> Response:
    try:
        with context.requests.reserve_slot():
            return await _process_request(request, context)
    except ClientDisconnect:
        return Response(status_code=CLIENT_DISCONNECTED_STATUS)


async def _process_request(request: Request, context: ServerContext) -> Response:
    async with AsyncExitStack() as stack:
        form = await receive_form(request, context.limits)
        stack.push_async_callback(form.close)
        if not isinstance(upload := form.get("file"), UploadFile):
            raise InvalidParameterError("file", "file must be an uploaded audio or video file.")
        options = parse_response_options(form)
        recogniser = await to_thread.run_sync(
            configure_recogniser, context.recogniser, form, limiter=context.thread_limiter
        )
        audio = await stack.enter_async_context(
            decode_upload(upload.file, context.limits.max_audio_seconds, context.thread_limiter)
        )
        transcript = await run_with_monitor(
            _transcribe_audio(audio, recogniser, context), _raise_on_disconnect(request)
        )
    context.metrics.audio_seconds.labels("upload").inc(transcript.duration)
    return render_response(transcript, options, recogniser.language_table)


async def _transcribe_audio(
    audio: DecodedAudio, recogniser: Recogniser, context: ServerContext
) -> Transcript:
    scheduler = context.scheduler
    chunks = audio.read_chunks(scheduler.chunk_samples)
    if audio.sample_count <= scheduler.chunk_samples:
        return await scheduler.transcribe_clip(next(chunks), recogniser.decoding)
    with context.long_requests.reserve_slot():
        return await scheduler.transcribe_chunks(chunks, recogniser)


async def _raise_on_disconnect(request: Request) -> NoReturn:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect
