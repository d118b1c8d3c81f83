"""`Location` is a path on a local disk or behind a URI such as s3://, with atomic writes.

A file that is written through a `Location` appears whole or not at all.
"""

import functools
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Self

import pyarrow as pa
from pyarrow import fs

from ktray.errors import InputError, StorageError, without_secrets

_URI = re.compile(r"(?P<bucket>[a-zA-Z][a-zA-Z0-9+.-]+://[^/?]*)(?P<path>[^?]*)(?P<query>\?.*)?")


@dataclass(frozen=True)
class Location:
    """The address of a file or folder, which need not exist.

    It holds only text and no connection, so it can be pickled, and each process that receives it
    connects with its own credentials.
    """

    path: str  # absolute, on the local disk or within the bucket
    bucket: str = ""  # the URI's scheme and host, such as "s3://name"; empty on a local disk
    options: str = ""  # the URI's query, such as "?endpoint_override=…"

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> Self:
        """Parse a local path, which is made absolute, or a URI that `pyarrow.fs` understands."""
        text = os.fspath(text)
        uri = _URI.fullmatch(text)
        if uri is None:
            return cls(Path(text).expanduser().resolve().as_posix())

        # In `s3://key:sec/ret@name`, the pattern takes `key:sec` for the bucket, because of the
        # slash in the secret. The sign of that is a secret whose closing @ is not in the bucket.
        before_query = uri["bucket"] + uri["path"]
        has_secret = without_secrets(before_query) != before_query
        if has_secret and "@" not in uri["bucket"]:
            raise InputError(f"Cannot use {text}: in a secret, write each / as %2F.")
        if uri["bucket"] == "file://":
            _, local_path = _connect(text)
            return cls(local_path)
        return cls(path=uri["path"].rstrip("/"), bucket=uri["bucket"], options=uri["query"] or "")

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        """Return the path or URI without credentials, so that it can be shown or stored."""
        if self.is_local:
            return self.path
        return without_secrets(self.uri).rstrip("?&")

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def uri(self) -> str:
        """The full path or URI, including any credentials, from which `parse` gives this back."""
        return f"{self.bucket}{self.path}{self.options}"

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    @property
    def parent(self) -> Self:
        folder, _, _ = self.path.rpartition("/")
        return replace(self, path=folder or "/")

    @property
    def is_local(self) -> bool:
        return not self.bucket

    def resolve(self) -> tuple[fs.FileSystem, str]:
        """Return the `pyarrow` file system of this location, and the location's path in it."""
        if self.is_local:
            return fs.LocalFileSystem(), self.path
        # `root` is the bucket's own path in that file system. For S3 it is the bucket's name.
        filesystem, root = _connect(self.bucket + self.options)
        return filesystem, (root.rstrip("/") + self.path).rstrip("/")

    def info(self) -> fs.FileInfo:
        """Look up the type and size of what is here. The type is `NotFound` if nothing is."""
        with self._access("reach") as (filesystem, path):
            return filesystem.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list[Self]:
        """List a folder's entries by name, without hidden ones. A missing folder gives []."""
        with self._access("list") as (filesystem, path):
            entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        names = sorted(entry.base_name for entry in entries)
        return [self / name for name in names if not name.startswith(".")]

    def open(self) -> pa.NativeFile:
        """Open the file for reading with random access, without decompressing it."""
        with self._access("read") as (filesystem, path):
            return filesystem.open_input_file(path)

    def read_bytes(self) -> bytes:
        with self._access("read"), self.open() as file:
            return bytes(file.read())

    def read_if_exists(self) -> bytes | None:
        """Return the file's bytes, or None if there is no such file.

        Unlike `exists` followed by `read_bytes`, this is safe while another process deletes it.
        """
        with (
            self._access("read") as (filesystem, path),
            suppress(FileNotFoundError),
            filesystem.open_input_file(path) as file,
        ):
            return bytes(file.read())
        return None

    def write_bytes(self, content: bytes) -> None:
        """Create or replace the file atomically, and create its folders if need be."""
        self.write_with(lambda file: file.write(content), io.BytesIO)

    def write_with(
        self, write: Callable[[IO[bytes]], object], make_buffer: Callable[[], Any] = TemporaryFile
    ) -> None:
        """Create or replace the file with what `write` writes. Nothing changes if `write` raises.

        For a remote file, `write` fills a local buffer from `make_buffer`, which is then uploaded.
        """
        with self._access("write") as (filesystem, path):
            if self.is_local:
                _write_local_atomically(Path(path), write)
                return
            # Closing an upload completes it, even after an error. So the upload starts only once
            # the whole content is in the buffer.
            with make_buffer() as buffer:
                write(buffer)
                buffer.seek(0)
                with filesystem.open_output_stream(path, compression=None) as upload:
                    shutil.copyfileobj(buffer, upload)

    def delete(self) -> None:
        """Remove a file, or a folder with its contents, if it is there."""
        with self._access("delete") as (filesystem, path), suppress(FileNotFoundError):
            if self.is_folder():
                filesystem.delete_dir(path)
            else:
                filesystem.delete_file(path)

    @contextmanager
    def _access(self, verb: str) -> Iterator[tuple[fs.FileSystem, str]]:
        """Yield the file system and path, and turn an `OSError` into "Cannot VERB LOCATION"."""
        try:
            yield self.resolve()
        except OSError as error:
            raise StorageError(f"Cannot {verb} {self}: {error.strerror or error}") from error


@functools.cache
def _connect(uri: str) -> tuple[fs.FileSystem, str]:
    """Return a URI's file system and the path in it. Each process connects once for each URI."""
    try:
        filesystem, root = fs.FileSystem.from_uri(uri)
    except pa.ArrowException as error:
        raise InputError(f"Cannot use {uri}: {error}. Give a path or an s3:// URI.") from None
    return filesystem, root


def _write_local_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write a local file atomically, by writing a hidden file beside it and renaming that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("wb") as file:
            write(file)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
