"""Small inputs that expand into huge ones are refused, under caps on memory and CPU time."""

import gzip
import json
import lzma
import subprocess
import sys
import zipfile

import openpyxl
import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory"),
]

HEADER = b"student,skill,correct\n"
SPACE = "model: dkt\nsettings:\n"
CAPPED = """
import json, resource, sys
from ktray.data.dataset import load_interactions
from ktray.data.simulator import simulate
from ktray.errors import InputError
from ktray.tuning.space.space_files import load_yaml

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for case in sys.argv[1:]:
    try:
        if case.startswith("{"):
            simulate(**json.loads(case))
            result = "simulated"
        elif case.endswith(".yaml"):
            load_yaml(case)
            result = "loaded"
        else:
            result = f"{len(load_interactions(case).table)} responses"
    except InputError as error:
        result = str(error)
    print(json.dumps(result), flush=True)
"""
OUTCOMES = {
    "last-cell.xlsx": "2 responses",
    "far-cells.xlsx": "2 responses",
    "packed.xlsx": "unpacks to more than",
    "first-line.csv.gz": "line 1: the line is longer than 8 MB",
    "later-line.csv.gz": "line 202: the line is longer than 8 MB",
    "later-line.csv.xz": "unpacks to more than",
    "wide-lines.csv.gz": "over 16,384 columns",
    "one-line.json.gz": "is JSON",
    "length.txt": "1 answers, not 999999999",
    "aliases.yaml": "more than 1,000 values",
    "itself.yaml": "more than 1,000 values",
    "deep.yaml": "nested more than 10 deep",
    '{"students": 3000000}': "--students times --responses",
    '{"items": 10000000000}': "--items is",
    '{"students": 1, "responses": 10000000}': "--responses is",
    '{"students": 100000, "concepts": 9000, "skills": 9000, "items": 9000}': "--concepts is",
}


def write_workbook(path, *stray_cells):
    book = openpyxl.Workbook()
    for row in [("student", "skill", "correct"), ("a", "x", 1), ("a", "y", 0)]:
        book.active.append(row)
    for cell, text in stray_cells:
        book.active[cell] = text
    book.save(path)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounded")
    write_workbook(folder / "last-cell.xlsx", ("XFD1048576", " "))
    write_workbook(folder / "far-cells.xlsx", ("XFD1", "note"), ("B1048576", " "))
    write_workbook(folder / "packed.xlsx")
    with zipfile.ZipFile(folder / "packed.xlsx", "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/more.xml", bytes(101 << 20))
    # Joined streams unpack as one, so each of these is 4 GB.
    rows = HEADER + b"a,x,1\n" * 200
    block = b"a" * (16 << 20)
    endless = gzip.compress(block) * 250
    # Each YAML alias lists the previous one nine times, which makes 9**9 values.
    aliases = ""
    for level in range(1, 10):
        references = ", ".join([f"*a{level - 1}"] * 9)
        aliases += f"  a{level}: &a{level} [{references}]\n"
    files = {
        "first-line.csv.gz": endless,
        "later-line.csv.gz": gzip.compress(rows) + endless,
        "later-line.csv.xz": lzma.compress(rows) + lzma.compress(block, preset=0) * 250,
        "wide-lines.csv.gz": gzip.compress(b"a," * 4_000_000 + b"\n") * 500,
        "one-line.json.gz": gzip.compress(b'[{"student": "') + endless,
        "length.txt": b"u1,999999999\nNA\nNA\n1\nNA\nNA\n",
        "aliases.yaml": f"{SPACE}  a0: &a0 [1]\n{aliases}".encode(),
        "itself.yaml": f"{SPACE}  dim: &dim [*dim]\n".encode(),
        "deep.yaml": f"{SPACE}  dim: {'[' * 5000}{']' * 5000}\n".encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    process = subprocess.run(
        [sys.executable, "-c", CAPPED, *OUTCOMES], cwd=folder, capture_output=True, text=True
    )
    results = [json.loads(line) for line in process.stdout.splitlines()]
    # If the process died, the cases that it did not finish show its error.
    results += [process.stderr] * (len(OUTCOMES) - len(results))
    return dict(zip(OUTCOMES, results, strict=True))


@pytest.mark.parametrize("case", OUTCOMES)
def test_the_right_result_or_a_short_refusal_comes_under_the_caps(case, outcomes):
    assert OUTCOMES[case] in outcomes[case]
    assert len(outcomes[case]) < 600
