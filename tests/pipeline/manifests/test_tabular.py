"""Every table format parses to the same rows, or raises an error with the line and the cause."""

import contextlib
import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triveni.errors import InputError
from triveni.pipeline.manifests.tabular import Table, TableSchema, lines, read_json_objects

SCHEMA = TableSchema({"audio": ["file_name"], "text": ["text"]}, required_roles=["audio", "text"])
EXPECTED_ROWS = [("a.wav", 'say "go", then; घर'), ("b.wav", "two")]


@pytest.fixture(scope="module")
def read_table(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")

    def read_rows(content, name="list.csv"):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        # A JSON table reports a missing column only after its last row.
        rows = list(Table(directory / name, SCHEMA))
        return [(record["audio"], record["text"]) for _, record in rows]

    return read_rows


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffFile Name , TEXT\r\na.wav, "say ""go"", then; घर"\r\n\r\n,\r\nb.wav,two',
        'sep=;\nfile_name;text;;\na.wav;"say ""go"", then; घर";;\nb.wav;two;;\n;;;\n',
        'My text, by file\n,\n,text,file_name\n0,"say ""go"", then; घर",a.wav\n1,two,b.wav\n',
        'file_name\ttext\ra.wav\tsay "go", then; घर\r\ufefffile_name\ttext\rb.wav\ttwo\r',
        '"file_name"\t"text"\n"a.wav"\t"say ""go"", then; घर"\nb.wav\ttwo\t\n',
        '```\nfile_name|text\na.wav|say "go", then; घर\nb.wav|two\n```\n',
        '{"Text": "say \\"go\\", then; घर", "file_name": "a.wav"}\n \n'
        '{"file_name": "b.wav", "text": "two", "more": 1}',
        'file_name\ttext\r\na.wav\t"say ""go"", then; घर"\r\nb.wav\ttwo\r\n'.encode("utf-16"),
        '|file_name|text|\n|:--|---|\n| a.wav | say "go", then; घर |\n| b.wav | two |\n',
        'file_name\ttext\tvotes\na.wav\tsay "go",\nthen;\nघर\t2\nb.wav\ttwo\n',
        json.dumps([{"file_name": name, "text": text} for name, text in EXPECTED_ROWS], indent=2),
    ],
)
def test_all_table_formats_parse_to_the_same_rows(read_table, content):
    assert read_table(content) == EXPECTED_ROWS


@pytest.mark.parametrize("delimiter", "\t|")
def test_unbalanced_quote_does_not_merge_rows(read_table, delimiter):
    content = 'file_name,text\na,"one\n\nb,two"\n'.replace(",", delimiter)
    assert read_table(content) == [("a", '"one'), ("b", 'two"')]


def test_quoted_cell_line_may_start_with_a_number(read_table):
    assert read_table('file_name,text\na.wav,"in\n1947, he left"\n') == [
        ("a.wav", "in\n1947, he left")
    ]


def test_line_limit_is_checked_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINES", 1000)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 64)
    content = b"file_name,text\n" + b"a.wav,one\n" * 1000
    for name, data in {"a.csv": content, "a.csv.gz": gzip.compress(content)}.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InputError, match="line 1001 exceeds the limit of 1,000 lines"):
            next(iter(Table(tmp_path / name, SCHEMA)))


@pytest.mark.parametrize("chunk_bytes", [1, 2, 5, 64])
def test_chunk_boundaries_change_no_row_or_line_number(
    read_table, tmp_path, monkeypatch, chunk_bytes
):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    assert read_table("file_name,text\r\na,घर\r\nb,x\r".encode("utf-16")) == [
        ("a", "घर"),
        ("b", "x"),
    ]
    (tmp_path / "a.json").write_bytes('[\r\n{"a":\r\n"घर"},\r\n{"a": NaN}]'.encode())
    assert list(read_json_objects(tmp_path / "a.json")) == [(2, {"a": "घर"}), (4, {"a": None})]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file_name,text,\na,go, home\n", "line 2 is malformed"),
        ('file_name\ttext\na\t"go\nb\nc\thome\n', "line 2 is malformed"),
        ("file_name,text,Text\n", "two columns named 'Text'"),
        ("file_name,texts\n", "Did you mean 'texts'"),
        ("a.wav,go\n", "no header"),
        ('file_name,text\na.wav,"go\nb.wav,on\nc.wav,home"\n', "into the row of 'b.wav'"),
        ("file_name\ttext\na.wav\twe went\nhome\nb.wav\ttwo\n", "line 2 seems to continue"),
        ("file_name\ttext\na.wav\tborn in\n1947\n", "line 2 seems to continue"),
        ("text\tfile_name\nwe went\nhome\ta.wav\n", "line 2 seems to continue"),
        ('[{"file_name": "a", "text": "go"},\n', "truncated"),
        ('{"file_name": "a", "text": "\\ud800"}', "line 1 is not a JSON object"),
        ("file_name,text\na,café\n".encode("cp1252"), "as CSV UTF-8"),
    ],
)
def test_rejects_ambiguous_or_malformed_tables(read_table, content, message):
    with pytest.raises(InputError, match=message):
        read_table(content)


CELL_STRATEGY = st.text('aघ ,;"\n', max_size=6).map(lambda text: f"x{text}".strip())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(CELL_STRATEGY, CELL_STRATEGY), max_size=4),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_csv_writer_output_round_trips(read_table, rows, delimiter, quote_all):
    file, quoting = io.StringIO(), csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("file_name", "text"), *rows])
    assert read_table(file.getvalue()) == rows


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["file_name", "text", *'\t,;|"\n\r {}:\0'])).map("".join))
def test_arbitrary_text_parses_or_raises_input_error(read_table, content):
    with contextlib.suppress(InputError):
        assert all(len(row) == 2 for row in read_table(content))
