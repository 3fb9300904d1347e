import contextlib
import copy

import pytest

from tests.support.beep_model import CPU_FLOAT32, save_beep_model
from tests.support.serving import ForwardPassGate, serve_in_thread
from triveni import Recogniser
from triveni.jobs.serving.settings import AccessPolicy, Limits


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    return save_beep_model(tmp_path_factory.mktemp("beeps"))


@pytest.fixture(scope="session")
def recogniser(package):
    return Recogniser.load(package, compute=CPU_FLOAT32)


@pytest.fixture(scope="module")
def server(recogniser):
    """A server with the default limits and no API key."""
    with serve_in_thread(recogniser, Limits(), AccessPolicy()) as server:
        yield server


@pytest.fixture
def start_server(recogniser):
    """A function that starts a server with other settings, until the end of the test."""
    with contextlib.ExitStack() as stack:

        def start(*, policy=None, decoding=None, chunk_frames=None, **limits):
            served = copy.copy(recogniser.with_decoding(decoding or recogniser.decoding))
            served.chunk_frames = chunk_frames or served.chunk_frames
            context = serve_in_thread(served, Limits(**limits), policy or AccessPolicy())
            return stack.enter_context(context)

        yield start


@pytest.fixture
def gate(monkeypatch, start_server):
    """It depends on `start_server`, so that it opens before the servers stop."""
    yield (gate := ForwardPassGate(monkeypatch))
    gate.open_gate()
