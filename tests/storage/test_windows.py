"""Stand-ins for what Windows does differently: paths, names, files in use, and its coarse clock."""

import errno
import time
from pathlib import Path, PureWindowsPath

import pytest
from pyarrow import fs

from ktray import storage
from ktray.errors import InputError, StorageError
from ktray.runs import naming
from ktray.runs.tensorboard import write_events
from ktray.storage import Location, local_disk


class WindowsPath(PureWindowsPath):
    """An absolute path of Windows, on any system."""

    def expanduser(self):
        return self

    def resolve(self):
        return self


@pytest.fixture
def windows_paths(monkeypatch):
    monkeypatch.setattr(storage, "Path", WindowsPath)
    monkeypatch.setattr(storage, "PurePath", WindowsPath)


@pytest.mark.parametrize(
    ("text", "root"),
    [
        (r"C:\runs", "C:/"),
        ("C:/runs", "C:/"),
        ("C://runs", "C:/"),
        (r"\\server\share\runs", "//server/share/"),
    ],
)
def test_a_drive_or_a_share_is_a_root(windows_paths, text, root):
    location = Location.parse(text)
    assert location.is_local
    assert location.name == "runs"
    assert location.parent == Location.parse(root) == Location(root)
    assert location.parent.parent == location.parent
    assert location.parent / "runs" == location


def in_use(action, refusals):
    """Wrap `action` so that its first calls fail as they do on Windows while a file is open."""
    remaining = list(range(refusals))

    def refusing(*arguments):
        if remaining:
            remaining.pop()
            raise PermissionError(errno.EACCES, "Access is denied")
        return action(*arguments)

    return refusing


def test_a_file_in_use_is_replaced_read_and_deleted_once_it_is_free(tmp_path, monkeypatch):
    disk = fs.LocalFileSystem()

    class BusyDisk:
        get_file_info = staticmethod(in_use(disk.get_file_info, 2))
        open_input_file = staticmethod(in_use(disk.open_input_file, 2))
        delete_file = staticmethod(in_use(disk.delete_file, 2))
        delete_dir = staticmethod(disk.delete_dir)

    monkeypatch.setattr(local_disk, "_REFUSES_FILES_IN_USE", True)
    monkeypatch.setattr(Path, "replace", in_use(Path.replace, 2))
    monkeypatch.setattr(fs, "LocalFileSystem", BusyDisk)
    file = Location.parse(tmp_path / "run.json")
    file.write_bytes(b"new\n")
    assert file.read_bytes() == b"new\n"
    file.delete()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_windows", [True, False])
def test_a_file_that_stays_in_use_is_named_and_left_as_it_was(tmp_path, monkeypatch, is_windows):
    file = Location.parse(tmp_path / "leaderboard.csv")
    file.write_bytes(b"old")
    monkeypatch.setattr(local_disk, "_REFUSES_FILES_IN_USE", is_windows)
    monkeypatch.setattr(local_disk, "_MOST_SECONDS_IN_USE", 0.05)
    monkeypatch.setattr(Path, "replace", in_use(Path.replace, 1000 if is_windows else 1))
    with pytest.raises(StorageError, match=r"leaderboard\.csv: Access is denied") as caught:
        file.write_bytes(b"new")
    assert ("Close any program" in str(caught.value)) == is_windows
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["10:30", "a|b", "a*", '"a"', "a.", "a ", "CON", "lpt1.old"])
def test_a_name_that_windows_forbids_is_refused_only_there(tmp_path, monkeypatch, name):
    results = Location.parse(tmp_path)
    monkeypatch.setattr(naming, "_IS_WINDOWS", False)
    assert naming.named_run(results, name).name == name
    monkeypatch.setattr(naming, "_IS_WINDOWS", True)
    with pytest.raises(InputError, match="on Windows"):
        naming.named_run(results, name)


def test_ordinary_and_generated_names_suit_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(naming, "_IS_WINDOWS", True)
    results = Location.parse(tmp_path)
    assert naming.named_run(results, "control v1.2").name == "control v1.2"
    assert naming.new_run(results, None, "term: 1 etc.").name.endswith("term-1-etc")


def test_curves_written_within_one_tick_of_the_clock_are_both_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1)
    folder = Location.parse(tmp_path)
    write_events(folder, {"dim": 16}, [], epochs_written=0)
    write_events(folder, {"dim": 16}, [], epochs_written=1)
    assert len(folder.children()) == 2
