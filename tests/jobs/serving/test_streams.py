"""The WebSocket returns the words of `Recogniser.follow`, while the audio is still arriving."""

import json

import pytest
import soxr
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.serving import END_MESSAGE, TIMEOUT_S, make_clip, receive_events
from triveni.jobs.serving.responses import to_word_record
from triveni.pipeline.batch import SAMPLE_RATE


@pytest.mark.parametrize(
    ("sample_rate", "message_bytes"), [(16_000, 3201), (8_000, 777), (48_000, 1 << 20)]
)
def test_words_equal_those_of_follow(server, recogniser, sample_rate, message_bytes):
    samples = soxr.resample(make_clip(12), SAMPLE_RATE, sample_rate)
    with server.open_stream(f"sample_rate={sample_rate}&language=en") as websocket:
        for start in range(0, samples.nbytes, message_bytes):
            websocket.send(samples.tobytes()[start : start + message_bytes])
        websocket.send(END_MESSAGE)
        *words, done = receive_events(websocket)
    expected = recogniser.follow([samples], sample_rate=sample_rate)
    assert words == [{"type": "word", **to_word_record(word)} for word in expected]
    assert len(words) == 12
    assert done == {"type": "done", "duration": len(samples) / sample_rate}


def test_word_arrives_before_the_stream_ends(server):
    with server.open_stream("prompt=Triveni") as websocket:
        websocket.send(make_clip(2).tobytes())
        assert json.loads(websocket.recv(TIMEOUT_S))["word"] == "a"
    server.wait_for_active_count("streams", 0)


def test_stream_without_audio_ends_normally(server):
    with server.open_stream("sample_rate=8000") as websocket:
        websocket.send(b"")
        websocket.send(END_MESSAGE)
        assert receive_events(websocket) == [{"type": "done", "duration": 0}]


@pytest.mark.parametrize("query", ["sample_rate=0", "sample_rate=fast", "language=hi"])
def test_invalid_parameter_rejects_the_handshake(server, query):
    with pytest.raises(InvalidStatus) as error, server.open_stream(query):
        pass
    assert error.value.response.status_code == 400
    assert json.loads(error.value.response.body)["error"]["param"] == query.partition("=")[0]


@pytest.mark.parametrize("text", ["", "end", '{"type": "start"}'])
def test_unknown_text_message_is_an_error(server, text):
    with server.open_stream() as websocket:
        websocket.send(text)
        assert receive_events(websocket)[-1]["error"]["code"] == "invalid_value"
        with pytest.raises(ConnectionClosed, match="4400"):
            websocket.recv(TIMEOUT_S)
