import pytest

from ktray.errors import InputError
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
    found = space("dim: &sizes {choices: [32, 64]}\n  batch_size: {<<: *sizes, default: 64}").ranges
    assert (found["batch_size"].choices, found["batch_size"].default) == ([32, 64], 64)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dim: yes", "dim: 'yes' will not do"),
        ("dim: true", "dim: true will not do"),
        ("dim: 1:30", "dim: '1:30' will not do"),
        ("dim: 2025-13-45", "dim: '2025-13-45' will not do"),
        ("dim: !!timestamp 2025-13-45", "Cannot use the search space"),
        ("dim: !!bool maybe", "Cannot use the search space"),
        ("dim: 32\n  dim: 64", "'dim' is given twice\n  at line 4"),
        (f"dim: {'9' * 5000}", "more than 300 characters"),
    ],
)
def test_any_other_value_is_refused_by_name(line, message, space):
    with pytest.raises(InputError, match=message):
        space(line)
