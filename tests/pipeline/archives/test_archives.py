"""Archives download once, convert deterministically, and write only inside their directory."""

import gzip
import io
import json
import pickle
import tarfile
import tracemalloc
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support import corpora as mock_corpora
from tests.support.corpora.clips import encode_samples
from tests.support.corpora.files import join_lines, write_tar, write_zip
from tests.support.corpora.words import MARKER_WORDS
from tests.support.file_server import FileServer
from tests.support.loopback_server import HttpResponse, LoopbackServer
from triveni.errors import InputError
from triveni.pipeline import archives, audio
from triveni.pipeline.archives import ARCHIVE_SETS, download, members, remote, shard, sound_sets
from triveni.pipeline.archives.archive import CHECKSUMS_ENV_VAR, MIRROR_ENV_VAR
from triveni.pipeline.shards import shard_writer
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import list_shards
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.storage.store import Store

DEV_URL, DEV_ARCHIVE_PATH = "archive://gramvaani/dev/hi", "resources/118/GV_Dev_5h.tar.gz"
MUCS_URL, MUCS_PATH = "archive://mucs/train/hi", "resources/104/Hindi-English_train.tar.gz"
ZIP_URL, ZIP_PATH = "archive://vistaar/fleurs/hi", "vistaar_benchmarks/fleurs.zip"
PART_BYTES = 4096


def run_tasks(title, tasks):
    return [pickle.loads(pickle.dumps(task))() for task in tasks]


def convert_sets(patterns, directory, run_tasks):
    files, failures = archives.convert_archives(patterns, directory, run_tasks)
    if failures:
        raise InputError("\n".join(failures.values()))
    return files


def check_access(url, directory):
    return archives.check_archive_access([url], directory, run_tasks).get(url, "")


def make_noise_wav(seconds=0.1, seed=0):
    samples = np.random.default_rng(seed).integers(-3000, 3000, round(seconds * 16_000))
    return encode_samples(samples.astype(np.int16), "wav")


def make_gramvaani_members(clip_count=10, seed=0):
    """Return the members of a Gram Vaani archive."""
    names = [f"01-00001-{number:02d}" for number in range(clip_count)]
    clips = {
        f"GV/Audio/{name}.wav": make_noise_wav(seed=seed + index)
        for index, name in enumerate(names)
    }
    return clips | {"GV/text": join_lines(f"{name} घर चलो" for name in names)}


def make_mucs_members(*segments):
    """Return the members of a MUCS archive with one two-second recording."""
    names = [f"u{number}" for number in range(len(segments))]
    return {
        "train/talk.wav": make_noise_wav(2),
        "train/transcripts/segments": join_lines(f"u{n} talk {s}" for n, s in enumerate(segments)),
        "train/transcripts/text": join_lines(f"{name} घर" for name in names),
        "train/transcripts/utt2spk": join_lines(f"{name} 7" for name in names),
    }


def list_files(directory):
    return {path for path in Path(directory).rglob("*") if not path.is_dir()}


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """An empty mirror, so that no test can reach a publisher."""
    with FileServer(tmp_path / "mirror") as server:
        monkeypatch.setenv(MIRROR_ENV_VAR, server.url)
        monkeypatch.delenv(CHECKSUMS_ENV_VAR, raising=False)
        monkeypatch.setattr(remote, "sleep_in_slices", lambda seconds: None)
        monkeypatch.setattr(download, "PART_BYTES", PART_BYTES)
        yield server


@pytest.fixture
def directory(tmp_path):
    return Store(str(tmp_path / "run" / "archives"))


@pytest.fixture
def dev_archive(mirror):
    write_tar(mirror.directory / DEV_ARCHIVE_PATH, make_gramvaani_members())
    return mirror.directory / DEV_ARCHIVE_PATH


@pytest.fixture
def pin_checksums(mirror, tmp_path, monkeypatch):
    def write_checksum_file():
        mock_corpora.write_checksums(mirror.directory, tmp_path / "checksums.json")
        monkeypatch.setenv(CHECKSUMS_ENV_VAR, str(tmp_path / "checksums.json"))

    return write_checksum_file


def read_rows(url, directory):
    with Store(convert_sets([url], directory, run_tasks)[url]).open() as file:
        return pq.read_table(file).to_pylist()


def assert_rows_complete(rows, seed=0):
    *expected, _transcripts = make_gramvaani_members(seed=seed).values()
    assert [row["audio"]["bytes"] for row in rows] == expected


@pytest.mark.slow
def test_every_set_converts_from_one_download_and_without_the_token(
    tmp_path, directory, monkeypatch
):
    corpora = mock_corpora.build_corpora(tmp_path / "corpora")
    monkeypatch.setattr(download, "PART_BYTES", 100_000)
    with mock_corpora.serve_corpora(corpora) as served:
        for name, value in served.env.items():
            monkeypatch.setenv(name, value)
        files = convert_sets(
            [*ARCHIVE_SETS, "hf://datasets/org/repo", "/data"], directory, run_tasks
        )
        archives.fetch_sound_sets(directory, run_tasks, list(archives.SOUND_SETS))
        requests = served.file_server.requests
    assert list(files) == list(ARCHIVE_SETS) and len(files) == 44 + 6 + 2 + 3 + 7
    bytes_sent = Counter()
    for request in requests:
        bytes_sent[corpora.directory / "archives" / request.path] += request.bytes_sent
        assert served.hub.token not in str(request.headers)
    assert bytes_sent == {
        path: path.stat().st_size + 1 for path in list_files(corpora.directory / "archives")
    }

    for url, file in files.items():
        corpus, *split, language = url.removeprefix("archive://").split("/")
        table, expected = pq.read_table(file), corpora.get_clips(corpus, language, "/".join(split))
        assert table.schema == shard_writer.SHARD_SCHEMA and expected
        for row, clip in zip(table.to_pylist(), expected, strict=True):
            samples = audio.decode_audio(row["audio"]["bytes"])
            assert row["speaker_id"] == clip.speaker
            assert row["duration"] == len(samples) / 16_000 == pytest.approx(clip.seconds, abs=0.07)
            assert mock_corpora.has_marker_tone(samples) == clip.is_held_out
            assert (MARKER_WORDS[language] in row["text"]) == clip.is_held_out
            assert bool(row["recording"]) == (corpus == "mucs")
            if corpus == "mucs" and language == "hi":
                assert np.array_equal(samples, clip.synthesize_samples())

    hub = pq.read_table(corpora.directory / "hub/ai4bharat/Kathbath/odia", columns=["speaker_id"])
    known = pq.read_table(files["archive://kathbath/clean/test_known/or"])["speaker_id"]
    assert set(known.to_pylist()) <= set(map(str, hub["speaker_id"].to_pylist()))


def test_sound_subset_is_bounded_usable_and_written_once(
    mirror, pin_checksums, directory, monkeypatch
):
    mock_corpora.archives.write_augmentation_archives(mirror.directory)
    pin_checksums()
    monkeypatch.setattr(sound_sets, "MAX_SOUND_FILES", 2)
    files = archives.fetch_sound_sets(directory, run_tasks, [*archives.SOUND_SETS, "/my/noise"])
    seconds = {}
    for url, file in files.items():
        with zipfile.ZipFile(file) as sample:
            lengths = (len(audio.decode_audio(sample.read(name))) for name in sample.namelist())
            seconds[url.rpartition("/")[2]] = sorted(length / 16_000 for length in lengths)
    assert seconds == {"noise": [0.5, 1], "music": [10], "simulated": [0.5, 0.5]}
    mirror.requests.clear()
    (directory / "downloads").remove_path()
    assert (
        archives.fetch_sound_sets(directory, run_tasks, list(files)) == files
        and not mirror.requests
    )


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("archive://musan/noises", "Did you mean 'archive://musan/noise'"),
        (DEV_URL, "There is no archive://gramvaani"),
        ("archive://musan/noise", "not the expected 11,086,114,085"),
    ],
)
def test_unavailable_sound_sets_are_reported(mirror, directory, url, message):
    mock_corpora.archives.write_augmentation_archives(mirror.directory)
    with pytest.raises(InputError, match=rf"(?s){message}.*remove it from augment"):
        archives.fetch_sound_sets(directory, run_tasks, [url])


def test_converted_shard_has_bounded_row_groups(dev_archive, directory, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "ROW_GROUP_BYTES", 4 * len(make_noise_wav()))
    [converted] = list_shards(convert_sets([DEV_URL], directory, run_tasks)[DEV_URL])
    with ShardReader(converted, RangeCache(tmp_path / "cache", 10**6)) as reader:
        assert list(reader.row_group_sizes) == [4, 4, 2]
        assert list(reader.read_audio(1, [2], "audio")) == [make_noise_wav(seed=6)]


def test_conversion_is_cached_and_deterministic(dev_archive, mirror, directory):
    file = Path(convert_sets([DEV_URL, DEV_URL], directory, run_tasks)[DEV_URL])
    first = file.read_bytes()
    mirror.requests.clear()
    file.unlink()
    convert_sets([DEV_URL], directory, run_tasks)
    assert file.read_bytes() == first
    (directory / "downloads").remove_path()
    assert convert_sets([DEV_URL], directory, run_tasks=None) == {DEV_URL: str(file)}
    assert not mirror.requests


def test_archives_directory_may_be_an_object_store(dev_archive, tmp_path):
    directory = Store(f"memory://{tmp_path.name}")
    assert_rows_complete(read_rows(DEV_URL, directory))
    directory.remove_path()


@pytest.mark.parametrize(
    "faults",
    [
        [503, 429],
        [None, 500, "truncate", 503, "truncate"],
        ["ignore_range", "truncate", "ignore_range"],
    ],
)
def test_download_survives_transient_faults(dev_archive, mirror, directory, pin_checksums, faults):
    pin_checksums()
    mirror.faults = list(faults)
    assert_rows_complete(read_rows(DEV_URL, directory))
    assert not mirror.faults


def test_truncated_and_stalled_responses_resume_without_repeating_bytes(
    dev_archive, mirror, directory, monkeypatch
):
    monkeypatch.setattr(remote, "TIMEOUT_S", 1)
    mirror.faults = [None, "stall", *["truncate"] * 10]
    assert_rows_complete(read_rows(DEV_URL, directory))
    assert sum(request.bytes_sent for request in mirror.requests) == 1 + dev_archive.stat().st_size


@pytest.mark.parametrize("faults", [[503] * 12, [None, *[503] * 12], [None, "truncate", 403, 403]])
def test_an_outage_of_minutes_is_retried_at_any_stage(dev_archive, mirror, directory, faults):
    mirror.faults = list(faults)
    assert_rows_complete(read_rows(DEV_URL, directory))


def test_retry_after_is_obeyed(dev_archive, mirror, directory, monkeypatch):
    responses = [HttpResponse(503, {"Retry-After": "200"})]
    monkeypatch.setattr(remote, "sleep_in_slices", (sleep_durations := []).append)

    def handle_request(method, path, headers):
        return responses.pop() if responses else HttpResponse(302, {"Location": mirror.url + path})

    with LoopbackServer(handle_request) as proxy:
        monkeypatch.setenv(MIRROR_ENV_VAR, proxy.url)
        assert_rows_complete(read_rows(DEV_URL, directory))
    assert sleep_durations == [200]


def interrupt_download(mirror, directory):
    mirror.faults = [None, "truncate", *[503] * 30]
    with pytest.raises(
        InputError, match=f"{DEV_ARCHIVE_PATH} still fails with HTTP 503.*run the command again"
    ):
        convert_sets([DEV_URL], directory, run_tasks)
    mirror.faults.clear()


def test_download_resumes_after_the_last_complete_part(dev_archive, mirror, directory):
    interrupt_download(mirror, directory)
    leftover = directory / "downloads" / DEV_ARCHIVE_PATH / "000003.part.0123.partial"
    leftover.write_bytes(b"what a killed process was writing")
    assert_rows_complete(read_rows(DEV_URL, directory))
    assert (
        mirror.requests[-1].byte_range[0]
        == dev_archive.stat().st_size // 2 // PART_BYTES * PART_BYTES
        > 0
    )
    assert not leftover.exists()


def test_resume_restarts_when_the_remote_file_changed(dev_archive, mirror, directory):
    interrupt_download(mirror, directory)
    write_tar(dev_archive, make_gramvaani_members(seed=50))
    assert_rows_complete(read_rows(DEV_URL, directory), seed=50)


def test_file_replaced_during_download_is_rejected(dev_archive, mirror, directory, monkeypatch):
    monkeypatch.setattr(
        remote,
        "sleep_in_slices",
        lambda seconds: write_tar(dev_archive, make_gramvaani_members(seed=50)),
    )
    mirror.faults = [None, "truncate"]
    with pytest.raises(InputError, match="has changed since the download began"):
        convert_sets([DEV_URL], directory, run_tasks)
    assert_rows_complete(read_rows(DEV_URL, directory), seed=50)


def test_redirects_are_followed_and_a_mirrors_password_is_not_shown(
    dev_archive, mirror, directory, monkeypatch
):
    with LoopbackServer(
        lambda _, path, __: HttpResponse(302, {"Location": mirror.url + path})
    ) as proxy:
        monkeypatch.setenv(MIRROR_ENV_VAR, proxy.url.replace("//", "//user:secret@"))
        assert_rows_complete(read_rows(DEV_URL, directory))
        error_message = check_access(ZIP_URL, directory)
    assert f"{proxy.url}/{ZIP_PATH}" in error_message and "secret" not in error_message


def test_an_interrupted_conversion_leaves_no_shard(dev_archive, directory, monkeypatch):
    def raise_interrupt(data, max_seconds):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(audio, "decode_audio", raise_interrupt)
        convert_sets([DEV_URL], directory, run_tasks)
    assert not list_files((directory / "sets").url)
    assert_rows_complete(read_rows(DEV_URL, directory))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_archive(mirror, directory, monkeypatch):
    monkeypatch.setattr(download, "PART_BYTES", 1 << 19)
    monkeypatch.setattr(shard_writer, "ROW_GROUP_BYTES", 1 << 19)
    write_tar(
        mirror.directory / DEV_ARCHIVE_PATH,
        {n: make_noise_wav(5) for n in make_gramvaani_members(99)}
        | {"GV/text": make_gramvaani_members(99)["GV/text"]},
    )
    # Read before tracing starts, so that the server allocates nothing.
    body = (mirror.directory / DEV_ARCHIVE_PATH).read_bytes()
    with LoopbackServer(lambda *request: HttpResponse(200, body=body)) as server:
        monkeypatch.setenv(MIRROR_ENV_VAR, server.url)
        check_access(DEV_URL, directory)
        tracemalloc.start()
        try:
            convert_sets([DEV_URL], directory, run_tasks)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < len(body) / 3


def test_mirror_must_match_the_published_size(mirror, directory):
    write_tar(
        mirror.directory / "resources/104/Hindi-English_test.tar.gz", make_mucs_members("0 1")
    )
    with pytest.raises(InputError, match=f"not the expected 443,929,204.*{CHECKSUMS_ENV_VAR}"):
        convert_sets(["archive://mucs/test/hi"], directory, run_tasks)
    assert [request.bytes_sent for request in mirror.requests] == [1]


def test_mirror_must_match_the_published_checksum(dev_archive, directory, monkeypatch):
    archive = replace(ARCHIVE_SETS[DEV_URL].audio_archive, sha256="0" * 64)
    monkeypatch.setitem(
        ARCHIVE_SETS,
        DEV_URL,
        replace(ARCHIVE_SETS[DEV_URL], audio_archive=archive, transcript_archive=archive),
    )
    with pytest.raises(InputError, match=f"not the expected {'0' * 64}"):
        convert_sets([DEV_URL], directory, run_tasks)


def test_a_download_that_fails_its_checksum_is_discarded(
    dev_archive, mirror, directory, pin_checksums
):
    pin_checksums()
    mirror.faults = [None, "corrupt"]
    with pytest.raises(InputError, match=f"{DEV_ARCHIVE_PATH} has the SHA-256"):
        convert_sets([DEV_URL], directory, run_tasks)
    assert not list_files(directory.url)
    assert_rows_complete(read_rows(DEV_URL, directory))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-8] + bytes(8),
        lambda data: data[:9000] + bytes(9) + data[9009:],
        lambda data: gzip.decompress(data)[:9000],
        lambda data: b"<html>Sign in to this network</html>",
        lambda data: b"PK\x03\x04",
    ],
)
def test_corruption_is_detected_without_a_checksum(dev_archive, directory, corrupt):
    dev_archive.write_bytes(corrupt(dev_archive.read_bytes()))
    with pytest.raises(
        InputError, match=f"{DEV_ARCHIVE_PATH} is damaged.*Delete {directory}/downloads/"
    ):
        convert_sets([DEV_URL], directory, run_tasks)


def test_failures_are_keyed_by_url_and_other_sets_convert(dev_archive, mirror, directory):
    write_tar(mirror.directory / MUCS_PATH, {"train/talk.wav": make_noise_wav()})
    kathbath = [f"archive://kathbath/clean/test/{code}" for code in ("hi", "ta")]
    files, failures = archives.convert_archives(
        [*kathbath, MUCS_URL, DEV_URL], directory, run_tasks
    )
    assert (list(files), list(failures)) == ([DEV_URL], [*kathbath, MUCS_URL])
    for url in kathbath:
        assert "testunk_audio.tar returned HTTP 404" in failures[url]
        assert MIRROR_ENV_VAR in failures[url]
    assert MUCS_PATH in failures[MUCS_URL] and "no 'segments'" in failures[MUCS_URL]
    assert convert_sets([DEV_URL], directory, run_tasks=None)


def test_unknown_sets_are_all_reported_before_any_download(dev_archive, mirror, directory):
    patterns = [DEV_URL, "archive://mucs/tset/hi", "archive://../../x"]
    with pytest.raises(InputError, match=r"mean 'archive://mucs/test/hi'\?\n.*archive://\.\./"):
        convert_sets(patterns, directory, run_tasks)
    assert not mirror.requests


def test_unwritable_directory_is_reported(dev_archive, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=f"Cannot write .*{DEV_ARCHIVE_PATH}.*permissions"):
        convert_sets([DEV_URL], Store(str(tmp_path / "file")), run_tasks)


def test_member_paths_and_links_cannot_escape_the_directory(
    mirror, directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (private := tmp_path / "private.wav").write_bytes(make_noise_wav(seed=99))
    tar_members = make_gramvaani_members(30)
    for number, member_type in enumerate((tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)):
        link = tar_members[f"GV/Audio/01-00001-0{number}.wav"] = tarfile.TarInfo()
        link.type, link.linkname = member_type, str(private)
    for number, parent in ((3, "../../.."), (4, tmp_path)):
        name = f"01-00001-0{number}.wav"
        tar_members[f"{parent}/{name}"] = tar_members.pop(f"GV/Audio/{name}")
    write_tar(mirror.directory / DEV_ARCHIVE_PATH, tar_members)
    entry = json.dumps({"audio_filepath": str(private), "text": "घर"})
    write_zip(
        mirror.directory / ZIP_PATH,
        {"../hindi/private.wav": make_noise_wav(), "hindi/manifest.json": entry},
    )

    before = list_files(tmp_path)
    rows = read_rows(DEV_URL, directory)
    assert [row["audio"] for row in read_rows(ZIP_URL, directory)] == [
        {"bytes": make_noise_wav(), "path": "private.wav"}
    ]
    assert [row["id"][-2:] for row in rows if not row["audio"]["bytes"]] == ["00", "01", "02"]
    assert list_files(tmp_path) - before == list_files(directory.url)
    assert not any("01-00001" in path.name or path.is_symlink() for path in list_files(tmp_path))


def test_compression_ratio_limit_covers_members_headers_and_segments(mirror, directory):
    zeros = bytes(4 << 20)
    write_zip(mirror.directory / ZIP_PATH, {"padding": zeros})
    write_tar(mirror.directory / MUCS_PATH, make_mucs_members(*["0 2"] * 100))
    write_tar(mirror.directory / DEV_ARCHIVE_PATH, {"padding": zeros})
    write_tar(mirror.directory / "resources/118/GV_Eval_3h.tar.gz", {"n" * len(zeros): b""})
    with pytest.raises(InputError) as raised:
        convert_sets(
            [ZIP_URL, MUCS_URL, DEV_URL, "archive://gramvaani/test/hi"], directory, run_tasks
        )
    assert str(raised.value).count("20 times its size") == 4


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (members, "MAX_MEMBER_BYTES", "a member of more"),
        (shard, "MAX_TABLE_BYTES", "transcripts ex"),
    ],
)
def test_member_and_table_sizes_are_limited(mirror, directory, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 2 << 20)
    write_tar(
        mirror.directory / DEV_ARCHIVE_PATH, {"GV/text": np.random.default_rng(0).bytes(3 << 20)}
    )
    monkeypatch.setattr(download, "PART_BYTES", 1 << 20)
    with pytest.raises(InputError, match=message):
        convert_sets([DEV_URL], directory, run_tasks)


def test_zip_member_without_a_name_is_skipped(mirror, directory):
    write_zip(mirror.directory / ZIP_PATH, {"x": b""})
    file = mirror.directory / ZIP_PATH
    file.write_bytes(file.read_bytes().replace(b"xPK", b"\0PK"))
    with pytest.raises(InputError, match=r"it has no 'manifest\.json'"):
        convert_sets([ZIP_URL], directory, run_tasks)


def test_zip_method_without_a_memory_bound_is_rejected(mirror, directory):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("hindi/manifest.json", "{}")
    Store(str(mirror.directory / ZIP_PATH)).write_bytes(file.getvalue())
    with pytest.raises(InputError, match="not compressed with deflate"):
        convert_sets([ZIP_URL], directory, run_tasks)


def test_text_is_kept_as_published(mirror, directory):
    text = "\ufeff01-00001-00\t<noise> घर,  चलो\u2028।\r\n\n01-00001-01\n"
    write_tar(mirror.directory / DEV_ARCHIVE_PATH, make_gramvaani_members(2) | {"GV/text": text})
    assert [row["text"] for row in read_rows(DEV_URL, directory)] == ["<noise> घर,  चलो\u2028।", ""]


def test_a_few_unreadable_clips_stay_as_rows_and_many_are_an_error(mirror, directory):
    write_tar(
        mirror.directory / DEV_ARCHIVE_PATH,
        make_gramvaani_members() | {"GV/Audio/01-00001-04.wav": b"not audio"},
    )
    [unreadable] = [row for row in read_rows(DEV_URL, directory) if row["duration"] is None]
    assert (unreadable["id"], unreadable["speaker_id"], unreadable["text"]) == (
        "01-00001-04",
        "01-00001",
        "घर चलो",
    )

    write_tar(mirror.directory / MUCS_PATH, make_mucs_members("0 1", "5 6", "1 0.5"))
    with pytest.raises(InputError, match="readable for 2 of 3 utterances, such as 'u1'"):
        convert_sets([MUCS_URL], directory, run_tasks)
    assert not list_files((directory / "sets/mucs").url)


def test_a_segment_stops_at_the_end_of_its_recording(mirror, directory):
    write_tar(mirror.directory / MUCS_PATH, make_mucs_members("1.5 2.5"))
    assert [row["duration"] for row in read_rows(MUCS_URL, directory)] == [0.5]


@pytest.mark.parametrize("segment", ["0", "0 one", "nan 1", "0 inf", "-1 1"])
def test_malformed_segment_is_reported(mirror, directory, segment):
    write_tar(mirror.directory / MUCS_PATH, make_mucs_members("0 1", segment))
    with pytest.raises(InputError, match=f"{MUCS_PATH} has an unexpected layout.*the segment 'u1'"):
        convert_sets([MUCS_URL], directory, run_tasks)


@pytest.mark.parametrize("line", ["{", "[]", '{"audio_filepath": "a.wav", "text": 1}'])
def test_malformed_manifest_line_is_reported(mirror, directory, line):
    write_zip(mirror.directory / ZIP_PATH, {"fleurs/hindi/manifest.json": line})
    with pytest.raises(InputError, match="is not JSON with audio_filepath and text"):
        convert_sets([ZIP_URL], directory, run_tasks)


def test_access_is_checked_with_one_byte_and_only_where_it_is_needed(
    dev_archive, mirror, directory
):
    assert not archives.check_archive_access(
        [DEV_URL, DEV_URL, "hf://datasets/org/repo"], directory, run_tasks
    )
    assert [request.bytes_sent for request in mirror.requests] == [1]
    convert_sets([DEV_URL], directory, run_tasks)
    mirror.hidden_paths.add("GV_Dev")
    assert not check_access(DEV_URL, directory)
    assert f"{DEV_ARCHIVE_PATH} returned HTTP 404" in check_access(DEV_URL, directory / "other")


def test_server_disconnect_is_reported(directory, monkeypatch):
    def drop_connection(*request):
        raise ConnectionError

    with LoopbackServer(drop_connection) as server:
        monkeypatch.setenv(MIRROR_ENV_VAR, server.url)
        assert "after 3 attempts" in check_access(DEV_URL, directory)


@pytest.mark.parametrize("content", [None, "{", "[]", '{"a": {"bytes": 1, "sha256": "ab"}}'])
def test_invalid_checksum_file_is_rejected(tmp_path, directory, monkeypatch, content):
    if content:
        (tmp_path / "checksums.json").write_text(content)
    monkeypatch.setenv(CHECKSUMS_ENV_VAR, str(tmp_path / "checksums.json"))
    assert CHECKSUMS_ENV_VAR in check_access(DEV_URL, directory)


def test_mirror_must_be_an_http_url(directory, monkeypatch):
    monkeypatch.setenv(MIRROR_ENV_VAR, "/srv/archives")
    assert f"{MIRROR_ENV_VAR} must have the form" in check_access(DEV_URL, directory)
