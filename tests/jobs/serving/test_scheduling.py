"""Requests share forward passes without affecting each other, and none of them starves."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.serving import (
    END_MESSAGE,
    get_expected_text,
    make_clip,
    make_wav,
    read_json_response,
    receive_events,
    wait_until,
)
from triveni import Decoding, InputError
from triveni.jobs.serving.batcher import Batcher
from triveni.jobs.serving.scheduler import Scheduler
from triveni.model.inference.chunking import TRAILING_SILENCE_SAMPLES
from triveni.pipeline.batch import count_frames


@pytest.fixture
def scheduled_calls(monkeypatch):
    """The function name of each scheduled task, and `submit_clip` for each queued clip."""
    calls = []

    def record_calls(owner, name):
        method = getattr(owner, name)

        def record_call(self, argument, *arguments):
            calls.append(getattr(argument, "__name__", name))
            return method(self, argument, *arguments)

        monkeypatch.setattr(owner, name, record_call)

    record_calls(Scheduler, "run_task")
    record_calls(Batcher, "submit_clip")
    return calls


def test_batched_results_equal_separate_results(start_server, gate, scheduled_calls):
    server = start_server()
    requests = [(1, {}), (2, {"prompt": "ab"}), (3, {"language": "en"}), (4, {}), (5, {})]

    def transcribe(request):
        beep_count, options = request
        verbose = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
        return server.transcribe_file(make_wav(beep_count), **options, **verbose)

    with ThreadPoolExecutor(len(requests)) as pool:
        futures = [pool.submit(transcribe, requests[0])]
        wait_until(lambda: gate.passes)
        futures += [pool.submit(transcribe, request) for request in requests[1:]]
        wait_until(lambda: scheduled_calls.count("submit_clip") == len(requests))
        gate.open_gate()
    batched = [future.result() for future in futures]
    assert list(map(len, gate.passes)) == [1, 4]
    assert batched == list(map(transcribe, requests))
    assert [each.text for each in batched] == [get_expected_text(count) for count, _ in requests]


def test_long_uploads_delay_a_clip_and_a_stream_by_one_pass(start_server, gate, scheduled_calls):
    server = start_server(chunk_frames=100)
    short_clip, live_clip = make_clip(1), make_clip(2)
    with server.open_stream() as websocket:
        long_uploads = [server.start_upload(make_wav(count)) for count in (20, 24)]
        wait_until(lambda: gate.passes and scheduled_calls.count("create_transcriber") == 2)
        short_upload = server.start_upload(make_wav(1))
        websocket.send(live_clip.tobytes())
        wait_until(lambda: {"submit_clip", "_transcribe_block"} <= {*scheduled_calls})
        gate.open_gate()
        websocket.send(END_MESSAGE)
        assert len(receive_events(websocket)[:-1]) == 2
    texts = [read_json_response(each)[1]["text"] for each in (short_upload, *long_uploads)]
    assert texts == list(map(get_expected_text, (1, 20, 24)))
    assert [len(short_clip) + TRAILING_SILENCE_SAMPLES] in gate.passes[1:3]
    assert max(length for [length] in gate.passes[1:3]) <= len(live_clip)


def test_disconnected_clients_work_is_discarded(start_server, gate, scheduled_calls):
    server = start_server(chunk_frames=100)
    long_upload = server.start_upload(make_wav(20))
    wait_until(lambda: gate.passes)
    short_upload, partial_upload = (server.start_upload(make_wav(1), n) for n in (None, 500))
    wait_until(lambda: "submit_clip" in scheduled_calls)
    server.wait_for_active_count("requests", 3)
    for connection in (long_upload, short_upload, partial_upload):
        connection.close()
    server.wait_for_active_count("requests", 0)
    gate.open_gate()
    assert server.transcribe_file(make_wav(2)).text == "a a"
    assert gate.passes[1:] == [[len(make_clip(2)) + TRAILING_SILENCE_SAMPLES]]


def submit_together(recogniser, requests):
    """Return the futures of clips that are all queued before the first batch, and batch sizes."""
    batch_sizes, is_queued = [], threading.Event()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(is_queued.wait)
        batcher = Batcher(recogniser, executor, batch_sizes.append)
        futures = [batcher.submit_clip(make_clip(count), decoding) for count, decoding in requests]
        is_queued.set()
        wait_until(lambda: all(future.done() for future in futures))
    return futures, batch_sizes


def test_clips_are_packed_whole_by_first_fit(recogniser):
    beep_counts = [20, 25, 15, 10]  # A forward pass holds 40.
    futures, batch_sizes = submit_together(recogniser, [(n, Decoding()) for n in beep_counts])
    assert [len(future.result().words) for future in futures] == beep_counts
    assert batch_sizes == [2, 2]


def test_a_batch_reserves_frames_for_trailing_silence(recogniser, monkeypatch):
    clip_frames = count_frames(len(make_clip(1)))
    monkeypatch.setattr(recogniser, "chunk_frames", 2 * clip_frames)
    _, batch_sizes = submit_together(recogniser, [(1, Decoding())] * 2)
    assert batch_sizes == [1, 1]


def test_failure_affects_only_its_own_request(recogniser):
    requests = [(1, Decoding()), (2, Decoding(language="hi")), (3, Decoding())]
    (first, faulty, last), _ = submit_together(recogniser, requests)
    assert (first.result().text, last.result().text) == ("a", "a a a")
    assert isinstance(faulty.exception(), InputError)


def test_stream_handshake_does_not_wait_for_a_forward_pass(start_server, gate):
    server = start_server()
    connection = server.start_upload(make_wav(1))
    wait_until(lambda: gate.passes)
    with server.open_stream() as websocket:
        gate.open_gate()
        websocket.send(END_MESSAGE)
        assert receive_events(websocket) == [{"type": "done", "duration": 0}]
    assert read_json_response(connection)[1]["text"] == get_expected_text(1)
