"""Read and delete files on a local disk, or on a network's disk that is mounted like one."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

_REFUSES_FILES_IN_USE = sys.platform == "win32"
_MOST_SECONDS_IN_USE = 5
_PAUSE_SECONDS = 0.02

_Result = TypeVar("_Result")


class LocalDisk:
    """Offers for a disk what `ObjectStore` offers for a bucket. Its paths are absolute."""

    def resolve(self, path: str) -> tuple[fs.FileSystem, str]:
        return fs.LocalFileSystem(), path

    def info(self, path: str) -> fs.FileInfo:
        return when_not_in_use(lambda: fs.LocalFileSystem().get_file_info(path))

    def names_in(self, path: str) -> set[str]:
        selector = fs.FileSelector(path, allow_not_found=True)
        entries = when_not_in_use(lambda: fs.LocalFileSystem().get_file_info(selector))
        return {entry.base_name for entry in entries}

    def open(self, path: str) -> pa.NativeFile:
        return when_not_in_use(lambda: fs.LocalFileSystem().open_input_file(path))

    def read(self, path: str, only_grows: bool = False) -> bytes:
        """Read a whole file. An open file stays as it is when another is renamed over it."""
        with self.open(path) as file:
            return bytes(file.read())

    def delete(self, path: str) -> None:
        disk = fs.LocalFileSystem()
        is_folder = self.info(path).type == fs.FileType.Directory
        delete = disk.delete_dir if is_folder else disk.delete_file
        when_not_in_use(lambda: delete(path))


def when_not_in_use(action: Callable[[], _Result]) -> _Result:
    """Call `action`, and on Windows repeat it for some seconds while its file is in use.

    Windows refuses to replace or delete a file that is open, as in `ktray status` or a virus
    scanner, and to open one that is being replaced.
    """
    deadline = time.monotonic() + _MOST_SECONDS_IN_USE
    while True:
        try:
            return action()
        except PermissionError as error:
            if not _REFUSES_FILES_IN_USE:
                raise
            if time.monotonic() > deadline:
                reason = str(error.strerror or error).rstrip(".")
                raise PermissionError(f"{reason}. Close any program that has it open.") from error
        time.sleep(_PAUSE_SECONDS)
