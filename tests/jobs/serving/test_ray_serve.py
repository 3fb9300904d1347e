"""The application on Ray Serve, on a loopback cluster. It is slow, so it needs `--ray-serve`."""

import socket

import openai
import psutil
import pytest
from websockets.exceptions import InvalidStatus

from tests.support.processes import get_process_tree, get_socket_addresses
from tests.support.serving import (
    API_KEY,
    END_MESSAGE,
    ServerClient,
    make_clip,
    make_wav,
    receive_events,
)
from triveni.jobs.runtime.cluster import connect_to_ray


@pytest.mark.skipif("not config.getoption('--ray-serve')", reason="needs --ray-serve")
def test_replica_serves_uploads_and_streams_on_loopback(package, tmp_path, monkeypatch):
    from ray import serve

    from triveni.jobs.serving.ray_serve import build_application

    monkeypatch.setenv("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")  # For a busy machine.
    (key_file := tmp_path / "key").write_text(API_KEY)
    compute = {"device": "cpu", "precision": "float32"}
    arguments = {"model": str(package), "compute": compute, "api_key_file": str(key_file)}
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    with connect_to_ray():
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(build_application(arguments | {"limits": {"max_streams": 1}}))
        try:
            assert get_socket_addresses(get_process_tree(psutil.Process())) <= {"127.0.0.1", "::1"}
            server = ServerClient(f"http://127.0.0.1:{port}", API_KEY)
            assert server.transcribe_file(make_wav(3), prompt="ab").text == "a a a"
            with pytest.raises(openai.BadRequestError):
                server.transcribe_file(b"not audio")
            assert server.http.get("/page.js").status_code == 200
            assert server.http.get("/v1/models").status_code == 401
            with pytest.raises(InvalidStatus, match="401"), server.open_stream():
                pass
            options = {"additional_headers": {"Authorization": f"Bearer {API_KEY}"}}
            with server.open_stream(**options) as websocket:
                with pytest.raises(InvalidStatus, match="429"), server.open_stream(**options):
                    pass
                websocket.send(make_clip(2).tobytes())
                websocket.send(END_MESSAGE)
                events = receive_events(websocket)
            assert [event["type"] for event in events] == ["word", "word", "done"]
        finally:
            serve.shutdown()
