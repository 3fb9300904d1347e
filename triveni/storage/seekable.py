"""The base class of read-only, seekable file objects."""

import io


class SeekableReader(io.RawIOBase):
    """A raw binary file of `size` bytes. Subclasses read at `position` and advance it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}
        self.position = max(origins[whence] + offset, 0)
        return self.position
