"""The page in Chromium, with a file and with a fake microphone, on a server with an API key."""

import dataclasses
import json
import shutil

import pytest

from tests.support.chromium import open_browser_tab
from tests.support.serving import API_KEY, make_wav, serve_in_thread, wait_until
from triveni.jobs.serving import responses
from triveni.jobs.serving.settings import AccessPolicy, Limits

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
]

MARKUP = "<img src=x onerror=document.title='injected'>"
READ_WORDS = """[...document.querySelectorAll(".word")].map(({ children: [text, time] }) =>
    [text.textContent, text.lang, text.matches(":dir(rtl)"), time.textContent])"""


@pytest.fixture(scope="module")
def server(recogniser):
    with serve_in_thread(recogniser, Limits(), AccessPolicy(api_key=API_KEY)) as server:
        yield server


@pytest.fixture(scope="module")
def tab(server, tmp_path_factory):
    """The page, after the API key has been entered."""
    directory = tmp_path_factory.mktemp("browser")
    (microphone_wav := directory / "microphone.wav").write_bytes(make_wav(2))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags.append(f"--use-file-for-fake-audio-capture={microphone_wav}")
    with open_browser_tab(directory / "profile", *flags) as tab:
        tab.call_method("Page.navigate", url=server.url)
        wait_for_status(tab, "Enter the server's API key")
        tab.evaluate_script(f"""{{
            const input = document.querySelector("label:not([hidden]) #api-key");
            input.value = {json.dumps(API_KEY)};
            input.dispatchEvent(new Event("change"));
        }}""")
        wait_for_status(tab, "Ready")
        yield tab


def wait_for_status(tab, prefix):
    script = "document.querySelector('#status')?.textContent ?? ''"
    wait_until(lambda: tab.evaluate_script(script).startswith(prefix))


def drop_file(tab, path):
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        tab.call_method("Input.dispatchDragEvent", type=event_type, x=50, y=50, data=data)


def test_dropped_file_shows_timed_words_as_text(tab, server, tmp_path, monkeypatch):
    replacements = iter([("नमस्ते", "hi"), (MARKUP, "en"), ("سلام", "ur")])
    to_word_record = responses.to_word_record

    def replace_word(word):
        text, language = next(replacements)
        return to_word_record(dataclasses.replace(word, text=text, language=language))

    monkeypatch.setattr(responses, "to_word_record", replace_word)
    (path := tmp_path / "clip.wav").write_bytes(make_wav(3))
    drop_file(tab, path)
    wait_for_status(tab, "Transcribed 3.2 s")
    assert tab.evaluate_script(READ_WORDS) == [
        ["नमस्ते", "hi", False, "0:00.2"],
        [MARKUP, "en", False, "0:01.2"],
        ["سلام", "ur", True, "0:02.2"],
    ]
    assert tab.evaluate_script("[document.title, document.images.length]") == ["Triveni", 0]
    urls = tab.get_requested_urls()
    assert urls and all(url.startswith((f"{server.url}/", "data:")) for url in urls)
    assert "default-src 'none'" in server.http.get("/").headers["Content-Security-Policy"]


def test_selected_invalid_file_shows_the_error(tab, tmp_path):
    (path := tmp_path / "notes.txt").write_text("not audio")
    file_input = tab.call_method("Runtime.evaluate", expression="document.querySelector('#file')")
    object_id = file_input["result"]["objectId"]
    tab.call_method("DOM.setFileInputFiles", objectId=object_id, files=[str(path)])
    wait_for_status(tab, "Cannot decode the file")


def test_microphone_shows_words_while_recording(tab):
    tab.evaluate_script("document.querySelector('#record').click()")
    wait_for_status(tab, "Listening")
    wait_until(lambda: len(tab.evaluate_script(READ_WORDS)) >= 2)
    tab.evaluate_script("document.querySelector('#stop').click()")
    wait_for_status(tab, "Transcribed")
    assert {text for text, *_ in tab.evaluate_script(READ_WORDS)} == {"a"}
