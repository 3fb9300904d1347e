"""Stream the text of a manifest, within the size limits."""

import functools
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from triveni.errors import InputError

MAX_LINE_CHARS = 16_000_000
MAX_LINES = 20_000_000
CHUNK_BYTES = 1 << 18

NumberedLine = tuple[int, str]


def build_line_error(path: Path, line_number: int, message: str) -> InputError:
    """Build the error for one line. `message` is a predicate whose subject is the line."""
    return InputError(f"Cannot use {path}: line {line_number} {message}")


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def build_limit_error(path: Path, line_number: int) -> InputError:
    """Build the error for a manifest that exceeds MAX_LINES or MAX_LINE_CHARS."""
    limits = f"{MAX_LINES:,} lines of {MAX_LINE_CHARS:,} characters"
    message = f"exceeds the limit of {limits}. Split the manifest."
    return build_line_error(path, line_number, message)


def read_chunks(path: Path) -> Iterator[str]:
    """Yield chunks of decoded text with LF line endings.

    A pipe is read only once. A large or compressed regular file has its lines counted first.
    """
    try:
        status = path.stat()
        if path.is_file() and (status.st_size > MAX_LINES or _is_gzip(path)):
            _check_line_count(path, status.st_mtime_ns)
        yield from _decode_file(path)
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it again: in a spreadsheet, as CSV UTF-8 or as .xlsx."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(f"{path} is truncated, or is not gzip. Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def split_lines(path: Path, chunks: Iterable[str]) -> Iterator[NumberedLine]:
    """Yield numbered lines without terminators, Markdown fences or concatenated files' BOMs."""
    line_count, partial_line = 0, ""
    for chunk in chunks:
        *lines, partial_line = (partial_line + chunk).split("\n")
        if len(partial_line) > MAX_LINE_CHARS or line_count + len(lines) > MAX_LINES:
            raise build_limit_error(path, min(line_count + len(lines), MAX_LINES) + 1)
        for line_number, line in enumerate(lines, line_count + 1):
            if not line.startswith("```"):
                yield line_number, line.lstrip("\ufeff")
        line_count += len(lines)
    if partial_line and not partial_line.startswith("```"):
        yield line_count + 1, partial_line.lstrip("\ufeff")


def read_lines(path: Path) -> Iterator[NumberedLine]:
    """Yield the lines of a text file, numbered from 1."""
    return split_lines(path, read_chunks(path))


def read_kaldi_table(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, id and value of each `ID VALUE` line of a Kaldi table."""
    for line_number, line in read_lines(path):
        if line.strip():
            key, *value = line.split(maxsplit=1)
            yield line_number, key, "".join(value).strip()


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _decode_file(path: Path) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    with gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
        blocks = iter(lambda: file.read(CHUNK_BYTES), b"")
        chunks, _ = webencodings.iter_decode(blocks, "utf-8", errors="strict")
        yield from map(newlines.decode, chunks)
    yield newlines.decode("", final=True)


@functools.lru_cache
def _check_line_count(path: Path, mtime_ns: int) -> None:
    """Enforce MAX_LINES in constant memory, much faster than parsing. `mtime_ns` is a cache key."""
    line_count = unterminated_chars = 0
    for chunk in _decode_file(path):
        line_count += chunk.count("\n")
        unterminated_chars = 0 if "\n" in chunk else unterminated_chars + len(chunk)
        if line_count > MAX_LINES:
            raise build_limit_error(path, MAX_LINES + 1)
        if unterminated_chars > MAX_LINE_CHARS:
            return  # The parser decides: a JSON array may be one long line.
