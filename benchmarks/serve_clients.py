"""The server process and the clients of `benchmarks.serve`."""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx2
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus

from triveni.jobs.serving.settings import API_KEY_VARIABLE
from triveni.pipeline.batch import SAMPLE_RATE, Samples

TRANSCRIPTIONS_PATH = "/v1/audio/transcriptions"
MESSAGE_SECONDS = 0.1
TIMEOUT_S = 300
MAX_UPLOAD_MB = 2
IDLE_TIMEOUT_S = 3
OVERLOAD_OPTIONS = (
    f"--max-upload-mb={MAX_UPLOAD_MB}",
    f"--idle-timeout={IDLE_TIMEOUT_S}",
    "--max-requests=12",
    "--max-long-requests=2",
    "--max-streams=3",
)


class Clip(NamedTuple):
    samples: Samples
    flac: bytes
    text: str
    prompted_text: str
    live_text: str | None


class StreamResult(NamedTuple):
    text: str
    final_lag_s: float
    """The time from when the last message was due to the `done` event."""


@dataclass
class Server:
    process: asyncio.subprocess.Process
    http: httpx2.AsyncClient
    log: str = ""
    """Its standard error, once it has exited."""

    async def upload_file(self, content: bytes, **fields: str) -> httpx2.Response:
        return await self.http.post(TRANSCRIPTIONS_PATH, data=fields, files={"file": content})

    def open_stream(self) -> connect:
        url = self.http.base_url.copy_with(scheme="ws", path="/v1/audio/stream")
        return connect(str(url), proxy=None, max_queue=None, ping_interval=None)

    async def stream_audio(self, samples: Samples, *, speed: float) -> StreamResult:
        """Send `samples` at `speed` times real time, and return the words."""
        message_samples = round(MESSAGE_SECONDS * SAMPLE_RATE)
        async with self.open_stream() as websocket:
            due_time = time.monotonic()
            for start in range(0, len(samples), message_samples):
                due_time += MESSAGE_SECONDS / speed
                await asyncio.sleep(due_time - time.monotonic())
                await websocket.send(samples[start : start + message_samples].tobytes())
            await websocket.send(json.dumps({"type": "end"}))
            return StreamResult(await _receive_text(websocket), time.monotonic() - due_time)

    async def count_leaked_slots(self) -> int:
        """Return the slots that are still in use after all clients have left."""
        await asyncio.sleep(IDLE_TIMEOUT_S)
        metrics = (await self.http.get("/metrics")).text
        return round(sum(map(float, re.findall(r"^triveni_active\S* (\S+)", metrics, re.M))))


async def _receive_text(websocket: ClientConnection) -> str:
    words = []
    while (event := json.loads(await websocket.recv()))["type"] == "word":
        words.append(event["word"])
    if event["type"] != "done":
        raise RuntimeError(event)
    return " ".join(words)


@asynccontextmanager
async def start_server(model: str, *options: str) -> AsyncIterator[Server]:
    command = [str(Path(sys.executable).with_name("triveni")), "serve", f"--model={model}"]
    environment = {name: value for name, value in os.environ.items() if name != API_KEY_VARIABLE}
    process = await asyncio.create_subprocess_exec(
        *command, "--port=0", *options, stderr=asyncio.subprocess.PIPE, env=environment
    )
    assert process.stderr
    try:
        while not (
            match := re.search(rb"Serving on (\S+)\.", line := await process.stderr.readline())
        ):
            if not line:
                sys.exit("triveni serve did not start.")
            sys.stderr.buffer.write(line)
        log_task = asyncio.create_task(process.stderr.read())
        # The keep-alive expiry is well below the server's, so that no request races with a close.
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=1)
        async with httpx2.AsyncClient(
            base_url=match[1].decode(), timeout=TIMEOUT_S, limits=limits, trust_env=False
        ) as http:
            yield (server := Server(process, http))
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
    server.log = (await log_task).decode()


class OverloadClient:
    """Runs random scenarios. Each returns its outcome: a status, `correct` or `disconnected`."""

    def __init__(self, server: Server, clips: Sequence[Clip], long_clip: Clip, prompt: str) -> None:
        self._server, self._clips, self._long_clip, self._prompt = server, clips, long_clip, prompt
        self._random = random.Random(0)
        self._scenarios = {
            # The weight of each scenario, and its expected outcomes besides 429.
            self.upload_clip: (8, {"correct"}),
            self.upload_clip_with_prompt: (3, {"correct"}),
            self.upload_long_clip: (1, {"correct"}),
            self.stream_clip: (2, {"correct"}),
            self.upload_random_bytes: (1, {"400"}),
            self.upload_corrupt_file: (2, {"200", "400"}),
            self.upload_oversized_file: (1, {"413"}),
            self.abort_upload: (3, {"disconnected"}),
            self.abort_stream: (1, {"disconnected"}),
        }
        self.outcome_counts = Counter[tuple[str, str]]()
        self.is_stopping = False

    async def run_scenarios(self) -> None:
        weights = [weight for weight, _ in self._scenarios.values()]
        while not self.is_stopping:
            [scenario] = self._random.choices(list(self._scenarios), weights)
            try:
                outcome = await scenario(self._random.choice(self._clips))
            except InvalidStatus as error:
                outcome = str(error.response.status_code)
            except Exception as error:
                outcome = repr(error)
            self.outcome_counts[scenario.__name__, outcome] += 1
            await asyncio.sleep(self._random.uniform(0, 0.05 if outcome == "correct" else 1))

    def count_unexpected_outcomes(self) -> int:
        expected = {scenario.__name__: each for scenario, (_, each) in self._scenarios.items()}
        counts = self.outcome_counts.items()
        return sum(n for (name, outcome), n in counts if outcome not in {"429", *expected[name]})

    async def upload_clip(self, clip: Clip) -> str:
        return await self._upload_file(clip.flac, clip.text)

    async def upload_clip_with_prompt(self, clip: Clip) -> str:
        # Every prompt differs, so that a cache would grow, by a word that no model can output.
        unique_word = "".join(chr(self._random.randrange(0x4E00, 0x9F00)) for _ in range(8))
        prompt = f"{self._prompt}, {unique_word}"
        return await self._upload_file(clip.flac, clip.prompted_text, prompt=prompt)

    async def upload_long_clip(self, _: Clip) -> str:
        return await self._upload_file(self._long_clip.flac, self._long_clip.text)

    async def stream_clip(self, clip: Clip) -> str:
        result = await self._server.stream_audio(clip.samples, speed=self._random.choice([1, 100]))
        return _compare_texts(result.text, clip.live_text)

    async def upload_random_bytes(self, _: Clip) -> str:
        magic = self._random.choice([b"RIFF", b"fLaC", b"OggS", b"#EXTM3U\n"])
        return await self._upload_file(magic + self._random.randbytes(self._random.randrange(2000)))

    async def upload_corrupt_file(self, clip: Clip) -> str:
        content = bytearray(clip.flac)
        start = self._random.randrange(len(content))
        content[start : start + self._random.choice([8, len(content)])] = self._random.randbytes(8)
        return await self._upload_file(bytes(content))

    async def upload_oversized_file(self, _: Clip) -> str:
        return await self._upload_file(bytes(MAX_UPLOAD_MB * 10**6))

    async def abort_upload(self, clip: Clip) -> str:
        """Send a whole or a partial request, and disconnect soon or after the idle timeout."""
        request = self._server.http.build_request(
            "POST", TRANSCRIPTIONS_PATH, files={"file": clip.flac}
        )
        body = await request.aread()
        headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        _, writer = await asyncio.open_connection(request.url.host, request.url.port)
        writer.write(f"POST {TRANSCRIPTIONS_PATH} HTTP/1.1\r\n{headers}\r\n".encode())
        writer.write(body[: self._random.choice([len(body), len(body) // 2])])
        await asyncio.sleep(self._choose_abort_delay_s())
        writer.transport.abort()
        return "disconnected"

    async def abort_stream(self, clip: Clip) -> str:
        websocket = await self._server.open_stream()
        await websocket.send(clip.samples.tobytes())
        await asyncio.sleep(self._choose_abort_delay_s())
        websocket.transport.abort()
        return "disconnected"

    def _choose_abort_delay_s(self) -> float:
        return self._random.choice([0, 0.02, 0.2, IDLE_TIMEOUT_S + 0.5])

    async def _upload_file(
        self, content: bytes, expected_text: str | None = None, **fields: str
    ) -> str:
        response = await self._server.upload_file(content, **fields)
        if response.is_success and expected_text is not None:
            return _compare_texts(response.json()["text"], expected_text)
        return str(response.status_code)


def _compare_texts(text: str, expected_text: str | None) -> str:
    return "correct" if text == expected_text else f"{text!r} instead of {expected_text!r}"
