"""Read one version of an object that another process may replace at any moment.

On S3, pyarrow asks for an object's size when it opens it, and each read then asks for a range of
whichever version is there by then. A longer one comes back cut short, and a shorter one padded with
stray bytes. So the object is looked up again after each read.
"""

import io
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from ktray.storage.retries import Retries


class Replaced(OSError):
    """An object was replaced while it was being read."""


class OneVersion(io.RawIOBase):
    """A file whose reads give bytes of the version that it opened, or else raise `Replaced`."""

    def __init__(
        self, open_file: Callable[[], pa.NativeFile], retries: Retries, only_grows: bool
    ) -> None:
        """`only_grows` promises that each version begins with the one before."""
        self._open_file = open_file
        self._retries = retries
        self._only_grows = only_grows
        self._file = open_file()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.size()}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("A file has no negative positions.")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._read_up_to(self._file.size())

    def readinto(self, buffer: Any) -> int:
        content = self._read_up_to(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _read_up_to(self, most_bytes: int) -> bytes:
        """Read from the current position, and make sure that the object is still the same."""
        length = min(most_bytes, self._file.size() - self._position)
        if length <= 0:
            return b""
        content = self._retries.run(lambda: self._read_range(length))
        if not self._only_grows:
            self._check_not_replaced()
        self._position += len(content)
        return content

    def _read_range(self, length: int) -> bytes:
        """Make one attempt at reading `length` bytes from the current position."""
        try:
            return bytes(self._file.read_at(length, self._position))
        except OSError:
            self._check_not_replaced()  # The range may be gone with its version.
            raise

    def _check_not_replaced(self) -> None:
        """Raise `Replaced`, or `FileNotFoundError` if the object has been deleted."""
        with self._open_file() as current:
            # The metadata holds the ETag, which changes with the content, and the time of writing.
            is_same = current.metadata() == self._file.metadata()
            if not is_same or current.size() != self._file.size():
                raise Replaced("It was replaced while it was being read. Try again.")
