"""The HTML report renders in an offline browser, and both reports escape user-supplied text."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.local_loader import write_recipe
from tests.support.shards import make_row, write_shard, write_stream
from tests.support.untrained_run import create_untrained_run
from triveni.errors import InputError
from triveni.jobs.evaluation.evaluation import Evaluation
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.evaluation.systems import SystemOutput
from triveni.jobs.evaluation.transcription import EvaluationActor, split_into_blocks
from triveni.jobs.report.page import write_report
from triveni.jobs.run_directory.jsonl_log import JsonlLog
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.storage.store import Store

WORDS = {
    "hi": "घर पानी", "mr": "घर पाणी", "bn": "বাড়ি জল", "pa": "ਘਰ ਪਾਣੀ", "gu": "ઘર પાણી",
    "or": "ଘର ପାଣି", "ur": "گھر پانی", "ta": "வீடு நீர்", "te": "ఇల్లు నీరు", "kn": "ಮನೆ ನೀರು",
    "ml": "വീട് വെള്ളം", "en": "house water",
}  # fmt: skip
INJECTED_MARKUP = "<script>document.title='ran'</script> <img src=x>"
INSPECTOR_HTML = """<meta charset="utf-8"><iframe src="report.html" width="1200"></iframe><script>
const renderText = (text, font) => {
  const context = document.createElement("canvas").getContext("2d");
  context.font = font;
  context.fillText(text, 20, 40);
  return context.canvas.toDataURL();
};
const getLeft = (node, offset) => {
  const range = new Range();
  range.setStart(node, offset), range.setEnd(node, offset + 1);
  return range.getBoundingClientRect().left;
};
onload = () => {
  const page = frames[0].document;
  const queryAll = (selector) => [...page.querySelectorAll(selector)];
  const references = queryAll("dt:first-child + dd").map((line) => {
    const font = frames[0].getComputedStyle(line).font;
    const letters = [...new Set(line.textContent.match(/\\p{Lo}|\\p{Ll}/gu))];
    const bitmaps = new Set([...letters, "\\u0378"].map((letter) => renderText(letter, font)));
    const second = line.querySelector("del").firstChild;
    const isRightToLeft = getLeft(line.firstChild, 0) > getLeft(second, 0);
    return [line.lang, bitmaps.size == letters.length + 1, isRightToLeft];
  });
  document.body.textContent = JSON.stringify({
    references, title: page.title, scripts: page.scripts.length,
    hypotheses: queryAll("dd:last-child").map((line) => line.textContent),
    images: queryAll("img").map((image) => image.naturalWidth > 0),
    durations: queryAll("audio").map((audio) => audio.duration),
    externalLinks: queryAll("[src], [href]").filter((e) => !e.src?.startsWith("data:")).length,
  });
};
</script>"""


class MarkupInjectingSystem:
    @property
    def variants(self):
        return {"<b>|ours": "fingerprint"}

    def load_transcriber(self, compute, *, allow_compilation):
        return lambda clips, code: [
            [SystemOutput(f"{WORDS[code].split()[0]} {INJECTED_MARKUP}", code)]
        ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory, sets = tmp_path_factory.mktemp("report"), []
    for code, text in WORDS.items():
        files = write_shard(directory / f"{code}.parquet", [make_row(100, seconds=1, text=text)])
        sets.append({"name": f"read/{code}", "language": code, "files": files})
    run = create_untrained_run(
        directory, write_recipe(directory, [write_stream(directory, "talk", range(20))], eval=sets)
    )
    steps = JsonlLog(run.store / "steps.jsonl")
    for step in range(1, 5):
        metrics = dict.fromkeys(["loss", "ctc", "lr", "grad_norm"], None if step == 2 else 1 / step)
        steps.append_record(
            step=step, first=step in (1, 3), frames=100, seconds=1, data_wait=0, **metrics
        )
    steps.make_flush_callback()()
    conditions, sets = ["clean", "noise-5db"], load_run_eval_sets(run, run.read_recipe().eval)
    actor = EvaluationActor(MarkupInjectingSystem(), None, False, run.evaluation)
    for block in (block for s in sets for c in conditions for block in split_into_blocks(s, c)):
        actor.transcribe_block(block)
    Evaluation(
        output_directory=run.evaluation,
        systems=[MarkupInjectingSystem()],
        eval_sets=sets,
        conditions=conditions,
    ).score_outputs()
    return run


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium, and fonts such as Noto")
def test_html_report_renders_offline_in_chromium(run, tmp_path):
    write_report([run], Store(str(tmp_path)))
    (tmp_path / "inspector.html").write_text(INSPECTOR_HTML)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files"""
    command = ["chromium", *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.run(
        [*command, (tmp_path / "inspector.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    page_state = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout, re.S)[1]))

    assert page_state["references"] == [[code, True, code == "ur"] for code in WORDS]
    assert page_state["hypotheses"] == [
        f"{words.split()[0]} {INJECTED_MARKUP}" for words in WORDS.values()
    ]
    assert (page_state["title"], page_state["scripts"], page_state["externalLinks"]) == (
        "Report on run",
        0,
        0,
    )
    assert page_state["images"] == [True, True]
    assert page_state["durations"] == pytest.approx([1] * 12, abs=0.2)


@pytest.mark.slow
def test_report_includes_all_runs_and_escapes_markdown(run, tmp_path):
    other = RunDirectory.from_location(str(shutil.copytree(run.store.url, tmp_path / "other")))
    page, summary = write_report([run, other], Store(str(tmp_path)))
    assert page.read_bytes().count(b"<h2>Training of") == 2
    assert "| other | 4 of 12 | 0.0 | 0.00 | 100 | 1 | - |" in summary.read_bytes().decode()
    assert r"## Scores of \<b\>\|ours" in summary.read_bytes().decode()


@pytest.mark.slow
def test_report_does_not_overwrite_other_files(run, tmp_path):
    (tmp_path / "report.md").write_text("My notes")
    with pytest.raises(InputError, match="is not a report"):
        write_report([run], Store(str(tmp_path)))
