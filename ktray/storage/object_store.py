"""Read and write the objects of a bucket: whole, through outages, and each once a second at most.

`ObjectStore` serves any URI that `pyarrow.fs` opens. Its subclasses make up for what pyarrow does
differently on S3 and on Google Cloud Storage.
"""

import functools
import io
import posixpath
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from ktray.errors import InputError
from ktray.storage import pacing, retries
from ktray.storage.versions import OneVersion, Replaced

_READ_AHEAD_BYTES = 1 << 20
# A URI can set these, but the constructor of `S3FileSystem` cannot.
_S3_OPTIONS_OF_URIS_ONLY = ("tls_ca_dir_path", "tls_verify_certificates", "smart_defaults")


@functools.cache
def store_at(uri: str) -> "ObjectStore":
    """Return this process's one `ObjectStore` for a bucket's URI. It connects at its first use."""
    scheme, _, _ = uri.partition("://")
    store_class = {"s3": _S3, "gs": _GoogleCloud, "gcs": _GoogleCloud}.get(scheme, ObjectStore)
    return store_class(uri)


def open_filesystem(uri: str) -> tuple[fs.FileSystem, str]:
    """Return a URI's `pyarrow` file system and the path in it, or raise an `InputError`."""
    try:
        filesystem, path = fs.FileSystem.from_uri(uri)
    except pa.ArrowException as error:
        raise InputError(f"Cannot use {uri}: {error}. Give a path or an s3:// URI.") from None
    return filesystem, path


class ObjectStore:
    """One bucket. Its methods take paths within it, such as "/results/run", and raise `OSError`."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.retries = retries.Retries(uri)
        self._pacer = pacing.Pacer()
        self._connection: tuple[fs.FileSystem, str] | None = None

    def resolve(self, path: str) -> tuple[fs.FileSystem, str]:
        """Return the `pyarrow` file system, and the path as that file system spells it."""
        if self._connection is None:
            self._connection = self._connect()
        filesystem, root = self._connection  # For S3, `root` is the bucket's name.
        return filesystem, (root.rstrip("/") + path).rstrip("/")

    def info(self, path: str) -> fs.FileInfo:
        return self._request(fs.FileSystem.get_file_info, path)

    def names_in(self, path: str) -> set[str]:
        return {entry.base_name for entry in self._list(path, recursive=False)}

    def open(self, path: str) -> pa.NativeFile:
        """Open an object for random access. A read fails if the object has since been replaced."""
        version = self._open_version(path)
        return pa.PythonFile(io.BufferedReader(version, _READ_AHEAD_BYTES), mode="r")

    def read(self, path: str, only_grows: bool = False) -> bytes:
        """Read one whole version of an object, and start again if it is replaced meanwhile.

        If it `only_grows`, each version begins with the one before, so there is no need to.
        """
        deadline = time.monotonic() + retries.OUTAGE_SECONDS
        while True:
            try:
                with self._open_version(path, only_grows) as version:
                    return version.readall()
            except Replaced:
                if time.monotonic() > deadline:
                    raise

    def write(self, path: str, write: Callable[[IO[bytes]], object], buffer: IO[bytes]) -> None:
        """Wait for the object's turn, let `write` fill the empty `buffer`, and upload that."""

        # Closing an upload completes it, even after an error. So it starts only once the whole
        # content is in the buffer, and runs on a thread, which no KeyboardInterrupt can cut short.
        def upload(filesystem: fs.FileSystem, full_path: str) -> None:
            buffer.seek(0)
            with filesystem.open_output_stream(full_path, compression=None) as stream:
                shutil.copyfileobj(buffer, stream)

        with self._pacer.turn([path]), ThreadPoolExecutor(1) as thread:
            write(buffer)
            self.retries.run(lambda: thread.submit(upload, *self.resolve(path)).result())
        buffer.close()  # Not in a `finally`: after Ctrl-C, the thread may still be reading it.

    def delete(self, path: str) -> None:
        """Remove an object, or all objects in a folder. A deletion counts as a write."""
        kind = self.info(path).type
        if kind == fs.FileType.NotFound:
            return
        # On S3, pyarrow follows each deletion by writing an empty object that marks the parent.
        written = [path, posixpath.dirname(path)]
        delete = fs.FileSystem.delete_file
        if kind == fs.FileType.Directory:
            written += [f"{path}/{below}" for below in self._paths_below(path)]
            delete = fs.FileSystem.delete_dir
        time.sleep(pacing.WRITE_INTERVAL_SECONDS)  # Another process may have only just written it.
        with self._pacer.turn(written):
            self._request(delete, path)

    def _connect(self) -> tuple[fs.FileSystem, str]:
        return open_filesystem(self.uri)

    def _request(self, action: Callable[[fs.FileSystem, str], Any], path: str) -> Any:
        """Return `action(filesystem, full_path)`, repeated for as long as an outage lasts."""
        return self.retries.run(lambda: action(*self.resolve(path)))

    def _open_version(self, path: str, only_grows: bool = False) -> OneVersion:
        def open_file() -> pa.NativeFile:
            return self._request(fs.FileSystem.open_input_file, path)

        return OneVersion(open_file, self.retries, only_grows)

    def _list(self, path: str, *, recursive: bool) -> list[fs.FileInfo]:
        def list_folder(filesystem: fs.FileSystem, full_path: str) -> list[fs.FileInfo]:
            selector = fs.FileSelector(full_path, allow_not_found=True, recursive=recursive)
            return filesystem.get_file_info(selector)

        return self._request(list_folder, path)

    def _paths_below(self, path: str) -> list[str]:
        """List all that a folder holds, at any depth, by paths relative to it."""
        entries = self._list(path, recursive=True)
        _, folder = self.resolve(path)
        return [entry.path.removeprefix(f"{folder}/") for entry in entries]


class _S3(ObjectStore):
    """Amazon's S3, or a server that speaks its protocol."""

    def _connect(self) -> tuple[fs.FileSystem, str]:
        """Connect with one retry of pyarrow's in place of thirty, during which Ctrl-C would wait.

        That one is for a connection that has gone stale, or a clock that must be corrected.
        """
        filesystem, root = open_filesystem(self.uri)
        if any(option in self.uri for option in _S3_OPTIONS_OF_URIS_ONLY):
            return filesystem, root
        # A URI cannot choose the retries. Pickling gives the constructor's other arguments.
        _, (arguments,) = filesystem.__reduce__()
        one_retry = fs.AwsDefaultS3RetryStrategy(max_attempts=1)
        return fs.S3FileSystem(**arguments, retry_strategy=one_retry), root


class _GoogleCloud(ObjectStore):
    """Google Cloud Storage, whose client itself keeps an open file to one version."""

    def info(self, path: str) -> fs.FileInfo:
        """Look a path up. pyarrow takes a failed listing for a missing folder, so list again."""
        info = super().info(path)
        if info.type == fs.FileType.NotFound and self._paths_below(path):
            return fs.FileInfo(info.path, fs.FileType.Directory)
        return info

    def names_in(self, path: str) -> set[str]:
        """List a folder. pyarrow's plain listing lacks the subfolders that have no marker."""
        return {below.partition("/")[0] for below in self._paths_below(path)}

    def open(self, path: str) -> pa.NativeFile:
        """Open an object with a client that waits out an outage itself, and resumes the read."""
        self.info(path)  # A wrong address fails here, and soon.
        patient_filesystem, _ = self._connect(retry_seconds=retries.OUTAGE_SECONDS)
        _, full_path = self.resolve(path)
        return patient_filesystem.open_input_file(full_path)

    def read(self, path: str, only_grows: bool = False) -> bytes:
        """Read an object as a stream, which is a single request."""

        def read_stream(filesystem: fs.FileSystem, full_path: str) -> bytes:
            with filesystem.open_input_stream(full_path, compression=None) as stream:
                return bytes(stream.read())

        return self._request(read_stream, path)

    def _connect(self, retry_seconds: float = 1) -> tuple[fs.FileSystem, str]:
        """Connect with a limit on the client's own retries, which is otherwise 15 minutes."""
        separator = "&" if "?" in self.uri else "?"
        # If the URI has a limit of its own, pyarrow takes that one, as it comes first.
        return open_filesystem(f"{self.uri}{separator}retry_limit_seconds={retry_seconds}")
