"""Each limit gives 413 or 429 in OpenAI's error format, and releases its slot afterwards."""

import json

import numpy as np
import openai
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.processes import REPOSITORY_ROOT
from tests.support.serving import (
    TIMEOUT_S,
    TRANSCRIPTIONS_PATH,
    make_clip,
    make_wav,
    read_json_response,
    receive_events,
)
from triveni.jobs.serving.settings import Limits
from triveni.jobs.serving.streams import MAX_MESSAGE_BYTES
from triveni.jobs.serving.uploads import MAX_FORM_FIELDS
from triveni.pipeline.audio import encode_flac
from triveni.pipeline.batch import SAMPLE_RATE


def get_error(server, content, **options):
    with pytest.raises(openai.APIStatusError) as error:
        server.transcribe_file(content, **options)
    return error.value.status_code, error.value.code


def get_stream_error(server, *messages):
    """Return the close code, and the code of the error event."""
    with server.open_stream() as websocket:
        for message in messages:
            websocket.send(message)
        event = receive_events(websocket)[-1]
        with pytest.raises(ConnectionClosed) as closed:
            websocket.recv(TIMEOUT_S)
    return closed.value.rcvd.code, event["error"]["code"]


def test_size_and_duration_limits_give_413(start_server):
    server = start_server(max_upload_mb=0.5, max_audio_seconds=5, max_stream_seconds=30)
    assert get_error(server, bytes(20_000_000)) == (413, "upload_too_large")
    assert get_error(server, make_wav(5)) == (413, "audio_too_long")
    assert get_error(server, encode_flac(np.zeros(5 * SAMPLE_RATE + 1, np.int16)))[0] == 413
    assert server.transcribe_file(encode_flac(np.zeros(5 * SAMPLE_RATE, np.int16))).text == ""
    keywords = ["a"] * MAX_FORM_FIELDS
    assert get_error(server, make_wav(1), keywords=keywords) == (413, "too_many_fields")
    assert get_stream_error(server, make_clip(30).tobytes()) == (4413, "stream_too_long")
    assert get_stream_error(server, bytes(MAX_MESSAGE_BYTES + 1)) == (4413, "message_too_large")

    request = server.http.build_request("POST", "/", files={"file": bytes(500_000)})
    headers = {"Content-Type": request.headers["Content-Type"]}
    chunked = server.http.post(TRANSCRIPTIONS_PATH, content=iter([request.read()]), headers=headers)
    assert (chunked.status_code, chunked.json()["error"]["code"]) == (413, "upload_too_large")


def test_full_queue_gives_429_and_long_uploads_cannot_fill_it(start_server, gate):
    server = start_server(max_requests=2, max_long_requests=1, chunk_frames=100)
    uploads = [server.start_upload(make_wav(8))]
    server.wait_for_active_count("long_requests", 1)
    assert get_error(server, make_wav(8)) == (429, "too_many_long_requests")
    uploads.append(server.start_upload(make_wav(1)))
    server.wait_for_active_count("requests", 2)
    with pytest.raises(openai.RateLimitError, match="--max-requests=2") as error:
        server.transcribe_file(make_wav(1))
    assert error.value.response.headers["Retry-After"] == "1"
    gate.open_gate()
    assert [read_json_response(upload)[0] for upload in uploads] == [200, 200]
    assert server.transcribe_file(make_wav(1)).text == "a"


def test_too_many_streams_give_429(start_server):
    server = start_server(max_streams=1)
    with server.open_stream(), pytest.raises(InvalidStatus) as error, server.open_stream():
        pass
    assert error.value.response.status_code == 429
    assert json.loads(error.value.response.body)["error"]["code"] == "too_many_streams"
    server.wait_for_active_count("streams", 0)


@pytest.mark.parametrize("timeout", ["idle_timeout", "upload_timeout"])
def test_stalled_upload_gives_429(start_server, timeout):
    server = start_server(**{timeout: 0.05})
    status, body = read_json_response(server.start_upload(make_wav(1), sent_bytes=500))
    assert (status, body["error"]["code"]) == (429, timeout)
    server.wait_for_active_count("requests", 0)


def test_idle_stream_is_closed(start_server):
    assert get_stream_error(start_server(idle_timeout=0.05)) == (4429, "idle_timeout")


def test_every_limit_is_documented():
    page = (REPOSITORY_ROOT / "docs/reference/limits.md").read_text()
    for name, default in vars(Limits()).items():
        assert f"`--{name.replace('_', '-')}`, {default:,}" in page
