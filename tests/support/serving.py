"""The application on uvicorn on loopback, its clients, and control over its forward passes."""

import contextlib
import http.client
import json
import threading
import time
from dataclasses import dataclass

import httpx2
import openai
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from tests.support.beep_model import synthesize_beeps
from triveni.jobs.serving.app import create_app
from triveni.jobs.serving.server import create_server, get_listener_url, open_listener
from triveni.model.inference.chunking import RecordingEnd
from triveni.model.inference.streaming_encoder import StreamingEncoder
from triveni.pipeline.audio import encode_wav

API_KEY = "test/key+with=symbols?>>>"
TRANSCRIPTIONS_PATH = "/v1/audio/transcriptions"
END_MESSAGE = json.dumps({"type": "end"})
TIMEOUT_S = 60


def make_clip(beep_count):
    """Return samples that the beep model transcribes as `beep_count` words."""
    return synthesize_beeps(range(5, 25 * beep_count, 25), 25 * beep_count + 5)


def make_wav(beep_count):
    return encode_wav(make_clip(beep_count))


def get_expected_text(beep_count):
    return " ".join("a" * beep_count)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass
class ServerClient:
    """The `openai`, HTTP and WebSocket clients of the server at `url`."""

    url: str
    api_key: str = "unused"

    def __post_init__(self):
        # Without certificates to load, a client takes milliseconds to create.
        self.http = httpx2.Client(
            base_url=self.url, timeout=TIMEOUT_S, trust_env=False, verify=False
        )
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=self.api_key, max_retries=0, http_client=self.http
        )

    def transcribe_file(self, content, name="clip.wav", **options):
        create = self.openai.audio.transcriptions.create
        return create(model="whisper-1", file=(name, content), **options)

    def open_stream(self, query="", **options):
        url = f"{self.url.replace('http', 'ws')}/v1/audio/stream?{query}"
        return connect(url, proxy=None, open_timeout=TIMEOUT_S, **options)

    def start_upload(self, wav, sent_bytes=None):
        """Send the first `sent_bytes` of a request's body, and return its open connection."""
        request = self.http.build_request("POST", TRANSCRIPTIONS_PATH, files={"file": wav})
        connection = http.client.HTTPConnection(request.url.netloc.decode(), timeout=TIMEOUT_S)
        connection.request(
            "POST", TRANSCRIPTIONS_PATH, request.read()[:sent_bytes], request.headers
        )
        return connection

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and s.labels == labels)

    def wait_for_active_count(self, limit, count):
        wait_until(lambda: self.get_metric("triveni_active", limit=limit) == count)


def read_json_response(connection):
    """Return the status and the body of a request from `start_upload`."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)


def receive_events(websocket):
    """Return the events up to `done` or `error`."""
    events = [json.loads(websocket.recv(TIMEOUT_S))]
    while events[-1]["type"] == "word":
        events.append(json.loads(websocket.recv(TIMEOUT_S)))
    return events


@contextlib.contextmanager
def serve_in_thread(recogniser, limits, policy):
    server = create_server(create_app(recogniser, limits, policy))
    with open_listener("127.0.0.1", 0, policy) as listener:
        client = ServerClient(get_listener_url(listener), policy.api_key or "unused")
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with client.http:
                yield client
        finally:
            server.should_exit = True
            thread.join(TIMEOUT_S)


class ForwardPassGate:
    """Blocks forward passes until `open_gate`, and records the clip lengths of each."""

    def __init__(self, monkeypatch):
        self.passes, self._is_open = [], threading.Event()
        encode_chunk = StreamingEncoder.encode_chunk

        def encode_chunk_when_open(encoder, chunk):
            self.passes.append([len(p) for p in chunk.parts if not isinstance(p, RecordingEnd)])
            assert self._is_open.wait(TIMEOUT_S)
            return encode_chunk(encoder, chunk)

        monkeypatch.setattr(StreamingEncoder, "encode_chunk", encode_chunk_when_open)

    def open_gate(self):
        self._is_open.set()
