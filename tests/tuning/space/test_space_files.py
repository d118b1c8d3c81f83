import pytest

from ktray.errors import InputError
from ktray.tuning.space.space_files import load_yaml
from ktray.tuning.space.spaces import parse_space, read_space_file


@pytest.fixture
def space(tmp_path):
    def space(settings):
        (tmp_path / "space.yaml").write_text(f"model: dkt\nsettings:\n  {settings}\n")
        written = read_space_file(str(tmp_path / "space.yaml"))
        return parse_space(written.model, written.settings, "space.yaml")

    return space


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("dim: 064", 64),
        ("dim: 1_024", 1024),
        ("learning_rate: 1e-3", 0.001),
        ("item_difficulty: yes", True),
        ("item_difficulty: off", False),
    ],
)
def test_a_value_means_what_it_seems_to(line, value, space):
    assert list(space(line).fixed.values()) == [value]


def test_anchors_and_merges_work(space):
    merged = space("dim: &sizes {choices: [32, 64]}\n  batch_size: {<<: *sizes, default: 64}")
    assert merged.ranges["batch_size"].choices == [32, 64]
    assert merged.ranges["batch_size"].default == 64


@pytest.mark.parametrize("directive", ["", "%YAML 1.1\n---\n"])
def test_only_decimal_numbers_and_true_and_false_are_not_text(directive, tmp_path):
    path = tmp_path / "values.yaml"
    path.write_text(f"{directive}[1e-3, 064, true, no, 0x10, 1:30, 2025-01-01, =]")
    assert load_yaml(str(path)) == [0.001, 64, True, "no", "0x10", "1:30", "2025-01-01", "="]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dim: yes", "dim: 'yes' is not valid"),
        ("dim: true", "dim: true is not valid"),
        ("dim: 1:30", "dim: '1:30' is not valid"),
        ("dim: 2025-13-45", "dim: '2025-13-45' is not valid"),
        ("dim: !!timestamp 2025-13-45", "Cannot use the search space"),
        ("dim: !!bool maybe", "Cannot use the search space"),
        ("dim: 32\n  dim: 64", "'dim' is given twice.*line 4"),
        ("dim: {<<: {low: 8}, high: 16, high: 32}", "'high' is given twice.*line 3"),
        ("? [[dim]]\n  : 8", "Cannot use the search space"),
        ("dim: [8", "(?s)Cannot use the search space.*line 3"),
    ],
)
def test_any_other_value_is_refused_by_name(line, message, space):
    with pytest.raises(InputError, match=message):
        space(line)


def alias_bomb():
    """Return 30 lines, each of which has nine aliases of the line before."""
    lines = ["a0: &a0 [1]"]
    for level in range(1, 30):
        aliases = ", ".join([f"*a{level - 1}"] * 9)
        lines.append(f"a{level}: &a{level} [{aliases}]")
    return "\n  ".join(lines)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        pytest.param(alias_bomb(), "more than 1,000 values.*line", id="aliases"),
        pytest.param("dim: &dim [*dim]", "more than 1,000 values.*line 3", id="cycle"),
        pytest.param(f"dim: {[1] * 1000}", "more than 1,000 values.*line 3", id="list"),
        pytest.param("dim: " + "[" * 20, "more than 10 deep.*line 3", id="nesting"),
        pytest.param("dim: " + "9" * 5000, "more than 300 characters.*line 3", id="value"),
        pytest.param("#" * 100_000, "more than 100,000 bytes", id="file"),
    ],
)
def test_a_file_past_a_limit_is_refused(lines, message, space):
    with pytest.raises(InputError, match=message):
        space(lines)
