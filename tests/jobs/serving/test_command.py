"""`triveni serve` as a process."""

import os
import re

import pytest
import typer

from tests.support.processes import (
    get_process_tree,
    get_socket_addresses,
    start_triveni,
    wait_for_exit,
)
from tests.support.serving import API_KEY, END_MESSAGE, ServerClient, make_wav, receive_events
from triveni import Decoding, InputError
from triveni.jobs.cli import app
from triveni.jobs.serving.settings import API_KEY_VARIABLE, Limits


@pytest.mark.slow
def test_command_serves_on_loopback_logs_no_request_data_and_stops_on_sigterm(package):
    options = ["--port", 0, "--device", "cpu", "--precision", "float32"]
    environment = os.environ | {API_KEY_VARIABLE: API_KEY}
    process = start_triveni("serve", "--model", package, *options, env=environment)
    try:
        url = re.fullmatch(r"Serving on (\S+)\. .*\n", process.stderr.readline())[1]
        server = ServerClient(url, API_KEY)
        assert server.transcribe_file(make_wav(2), "private.wav", prompt="private").text == "a a"
        headers = {"Authorization": f"Bearer {API_KEY}"}
        with server.open_stream("prompt=private", additional_headers=headers) as websocket:
            websocket.send(END_MESSAGE)
            assert receive_events(websocket)[-1]["type"] == "done"
        assert server.http.get("/v1/models").status_code == 401
        assert get_socket_addresses(get_process_tree(process)) == {"127.0.0.1"}
    finally:
        process.terminate()
        output = wait_for_exit(process, 0)
    assert output == ("", "")


def test_every_decoding_field_and_limit_is_an_option():
    names = {option.name for option in typer.main.get_command(app).commands["serve"].params}
    assert vars(Decoding()).keys() | vars(Limits()).keys() <= names


@pytest.mark.parametrize(
    "arguments", ["--max-streams 0", "--allow-origin *", "--allow-host https://asr.example.test"]
)
def test_invalid_option_is_named_before_the_model_is_loaded(arguments):
    with pytest.raises(InputError, match=arguments.split()[0]):
        app(["serve", "--model", "/missing", *arguments.split()], standalone_mode=False)
