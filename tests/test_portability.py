"""Habits that work on Linux, and would fail or misread text only on Windows or macOS."""

import ast
from pathlib import Path

import ktray

PACKAGE = Path(ktray.__file__).parent
NOT_ON_EVERY_SYSTEM = {
    *("fcntl", "grp", "pty", "pwd", "resource", "termios"),
    *("os.fork", "os.geteuid", "os.getuid", "os.getloadavg", "os.killpg", "os.setsid", "os.uname"),
    *("os.sched_getaffinity", "os.statvfs", "os.sysconf"),
    *("signal.SIGALRM", "signal.SIGHUP", "signal.SIGKILL", "signal.SIGPIPE", "signal.alarm"),
}


def places_where(is_fault):
    """List the file and line of each node of ktray's syntax trees for which `is_fault` holds."""
    return [
        f"{file.relative_to(PACKAGE).as_posix()}:{node.lineno}"
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if is_fault(node)
    ]


def opens_text_without_encoding(node):
    if not isinstance(node, ast.Call) or "encoding" in {keyword.arg for keyword in node.keywords}:
        return False
    function = ast.unparse(node.func)
    arguments = {argument.value for argument in node.args if isinstance(argument, ast.Constant)}
    if function == "open":
        return not arguments & {"rb", "wb", "ab"}
    if function.endswith(".open"):  # Without a mode, this may be the binary `Location.open`.
        return bool(arguments & {"r", "w", "a", "x"})
    writes_literal_ascii = function.endswith(".write_text") and any(map(str.isascii, arguments))
    return function.endswith((".read_text", ".write_text")) and not writes_literal_ascii


def needs_unix(node):
    if isinstance(node, ast.Import):
        return any(alias.name in NOT_ON_EVERY_SYSTEM for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        names = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        return bool(names & NOT_ON_EVERY_SYSTEM)
    return isinstance(node, ast.Attribute) and ast.unparse(node) in NOT_ON_EVERY_SYSTEM


def test_text_is_opened_with_an_encoding_because_the_default_on_windows_is_not_utf_8():
    assert places_where(opens_text_without_encoding) == []


def test_no_module_uses_a_name_that_only_unix_has():
    assert places_where(needs_unix) == []
