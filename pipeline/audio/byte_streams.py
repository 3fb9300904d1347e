"""Read-only views of binary files. None has a name, so no decoder can rely on an extension."""

from typing import IO, Any

from triveni.storage.seekable import SeekableReader


class FileSlice(SeekableReader):
    """Bytes `start` to `stop` of a seekable file."""

    def __init__(self, file: IO[bytes], start: int, stop: int) -> None:
        super().__init__(stop - start)
        self._file, self._start = file, start

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self.position)
        data = self._file.read(max(min(len(buffer), self.size - self.position), 0))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class PushbackReader:
    """Sequential reads with lookahead, from a file or a pipe."""

    def __init__(self, file: Any) -> None:
        self._file, self._pending = file, b""

    def read(self, size: int) -> bytes:
        """Read at most `size` bytes. Like the underlying `read`, it may return fewer before EOF."""
        data, self._pending = self._pending[:size], self._pending[size:]
        return data or self._file.read(size)

    def read_exactly(self, size: int) -> bytes:
        """Read `size` bytes, or fewer only at EOF."""
        parts = []
        while size and (data := self.read(size)):
            parts.append(data)
            size -= len(data)
        return b"".join(parts)

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes without consuming them."""
        self.unread_bytes(data := self.read_exactly(size))
        return data

    def unread_bytes(self, data: bytes) -> None:
        """Push `data` back, so that the next read returns it first."""
        self._pending = data + self._pending
