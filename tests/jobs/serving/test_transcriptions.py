"""The official `openai` client works unchanged, and gets the text of `triveni transcribe`."""

import json
import tempfile

import openai
import pytest
from openai.types import Model
from openai.types.audio import Transcription, TranscriptionVerbose

from tests.support.loopback_server import HttpResponse, LoopbackServer
from tests.support.serving import (
    TRANSCRIPTIONS_PATH,
    get_expected_text,
    make_clip,
    make_wav,
    read_json_response,
)
from triveni import Decoding, Recogniser
from triveni.jobs.cli import app
from triveni.pipeline.audio import encode_flac


@pytest.fixture
def run_transcribe(package, tmp_path, capfd):
    def run(wav, output_format):
        (path := tmp_path / "clip.wav").write_bytes(wav)
        options = ["--model", package, "--device", "cpu", "--precision", "float32"]
        app([*map(str, ["transcribe", path, *options, "-f", output_format])], standalone_mode=False)
        return capfd.readouterr().out.removeprefix(f"{path}\t")

    return run


@pytest.fixture
def decodings(monkeypatch):
    """The `Decoding` of each clip that a server transcribes."""
    recorded, transcribe_each = [], Recogniser.transcribe_each

    def record_decodings(recogniser, clips, *, decodings):
        recorded.extend(decodings)
        return transcribe_each(recogniser, clips, decodings=decodings)

    monkeypatch.setattr(Recogniser, "transcribe_each", record_decodings)
    return recorded


@pytest.mark.parametrize("response_format", ["text", "srt", "vtt"])
def test_text_formats_equal_the_commands_output(server, run_transcribe, response_format):
    response = server.transcribe_file(make_wav(9), response_format=response_format)
    assert response == run_transcribe(make_wav(9), response_format)
    assert response.count("a") == 9


def test_json_formats_have_the_commands_words_and_the_clients_schema(server, run_transcribe):
    expected = json.loads(run_transcribe(wav := make_wav(9), "json"))
    plain = Transcription.model_validate(server.transcribe_file(wav).to_dict(), strict=True)
    assert (plain.text, plain.usage.seconds) == (expected["text"], expected["duration"])
    assert [language.code for language in plain.languages] == ["en"]

    options = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    verbose = server.transcribe_file(wav, **options).to_dict()
    TranscriptionVerbose.model_validate(verbose, strict=True)
    assert verbose["language"] == "english"
    assert [{"text": word.pop("word"), **word} for word in verbose["words"]] == expected["words"]
    assert " ".join(segment["text"] for segment in verbose["segments"]) == expected["text"]
    assert verbose["segments"][-1]["end"] == expected["words"][-1]["end"]

    default = server.transcribe_file(wav, response_format="verbose_json")
    assert default.segments and default.words is None


def test_stream_parameter_returns_server_sent_events(server):
    delta, done = server.transcribe_file(make_wav(2), stream=True)
    assert (delta.delta, done.text, done.type) == ("a a", "a a", "transcript.text.done")


def test_clip_shorter_than_one_frame_has_no_text(server):
    response = server.transcribe_file(encode_flac(make_clip(1)[:9]), response_format="verbose_json")
    assert (response.text, response.language, response.segments) == ("", "", [])


def test_models_are_listed(server):
    [model] = server.openai.models.list()
    assert Model.model_validate(model.to_dict(), strict=True).id == "triveni"
    assert server.openai.models.retrieve("whisper-1").languages == model.languages


def test_language_prompt_and_keywords_extend_the_servers_decoding(start_server, decodings):
    server = start_server(decoding=Decoding(hotwords=["Triveni"]))
    server.transcribe_file(make_wav(1), language="en", prompt="Ab, नमस्ते। Ad", keywords=["ac"])
    server.transcribe_file(make_wav(1), languages=["en", "hi"], temperature=0.5)
    assert decodings == [
        Decoding(language="en", hotwords=["ac", "Ab", "नमस्ते", "Ad", "Triveni"]),
        Decoding(hotwords=["Triveni"]),
    ]


@pytest.mark.parametrize(
    "prompt",
    ["Umm, let's see... $5 at 3:30?! 🙂 <b>中文</b> \0", " ,.\n", "word, " * 200_000],
    ids=["prose", "punctuation", "long"],
)
def test_prompt_is_never_an_error(server, prompt):
    assert server.transcribe_file(make_wav(2), prompt=prompt).text == "a a"


def test_parameters_that_conflict_with_the_servers_options_are_not_errors(start_server):
    server = start_server(decoding=Decoding(decode="greedy", script_rules=False))
    assert server.transcribe_file(make_wav(2), prompt="Triveni", language="en").text == "a a"


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"language": "hi"}, "language"),
        ({"language": "Klingon"}, "language"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ({"content": b""}, "file"),
        ({"content": b"not audio" * 100}, "file"),
        ({"content": encode_flac(make_clip(3))[:-300]}, "file"),
    ],
)
def test_invalid_parameter_raises_the_clients_error(server, options, param):
    with pytest.raises(openai.BadRequestError) as error:
        server.transcribe_file(**{"content": make_wav(1)} | options)
    assert (error.value.param, error.value.type) == (param, "invalid_request_error")


def test_malformed_requests_have_openais_error_format(server):
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    responses = [
        server.http.post(TRANSCRIPTIONS_PATH, json={"file": "clip.wav"}),
        server.http.post(TRANSCRIPTIONS_PATH, content=b"no boundary", headers=multipart),
        server.http.post(TRANSCRIPTIONS_PATH, files={"file": (None, "clip.wav")}),
        server.http.get(TRANSCRIPTIONS_PATH),
        server.http.get("/docs"),
    ]
    assert [response.status_code for response in responses] == [400, 400, 400, 405, 404]
    for response in responses:
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}


def test_playlist_is_not_followed(server, tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(make_wav(1))
    monkeypatch.chdir(tmp_path)
    requested_paths = []

    def record_request(method, path, headers):
        requested_paths.append(path)
        return HttpResponse(404)

    with LoopbackServer(record_request) as remote:
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for name, playlist in [
            ("list.m3u8", hls.format(f"{remote.url}/private.wav")),
            ("list.m3u8", hls.format(tmp_path / "private.wav")),
            ("list.ffconcat", "ffconcat version 1.0\nfile private.wav\n"),
            (f"{remote.url}/private.wav", f"{remote.url}/private.wav"),
        ]:
            with pytest.raises(openai.BadRequestError, match="Cannot decode the file"):
                server.transcribe_file(playlist.encode(), name)
    assert not requested_paths


def test_long_upload_has_no_named_file_and_equals_transcribe(
    start_server, gate, recogniser, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    server, wav = start_server(), make_wav(70)  # The upload and its samples both exceed 2 MiB.
    connection = server.start_upload(wav)
    server.wait_for_active_count("long_requests", 1)
    assert not list(tmp_path.iterdir())
    gate.open_gate()
    _, body = read_json_response(connection)
    assert body["text"] == recogniser.transcribe(wav).text == get_expected_text(70)


def test_metrics_count_responses_and_audio(start_server):
    server = start_server()
    duration_s = server.transcribe_file(make_wav(2)).usage.seconds
    assert server.http.get("/health").json() == {"status": "ok"}
    server.http.get("/a-path-from-a-client")
    assert (
        server.get_metric("triveni_responses_total", route=TRANSCRIPTIONS_PATH, status="200") == 1
    )
    assert server.get_metric("triveni_responses_total", route="none", status="404") == 1
    assert server.get_metric("triveni_audio_seconds_total", source="upload") == duration_s
    assert server.get_metric("triveni_batch_size_sum") == 1
