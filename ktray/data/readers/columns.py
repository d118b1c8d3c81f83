"""`Columns` records which columns of a table play which role. `roles.py` works that out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ktray.data.readers.layouts import Layout
from ktray.data.readers.names import Positions, find_column

NO_COLUMN = "none"  # as in `--time-column none`: no column is to play this role
FILE = "file"  # as in `--student-column file`: each file holds one student


@dataclass(frozen=True)
class Columns:
    """A table's header, with the role that each used column plays."""

    layout: Layout
    header: Sequence[str]
    roles: Mapping[str, Positions]  # such as {"student": (0,), "time": (3, 4)}
    notes: tuple[str, ...] = ()  # sentences that tell the user how a column was chosen

    @property
    def name_by_role(self) -> dict[str, str]:
        """Each role's column name for the user, such as {"time": "date + time"}."""
        names = {}
        for role, positions in self.roles.items():
            distinct_names = dict.fromkeys(self.header[position] for position in positions)
            names[role] = " + ".join(distinct_names)
        return names

    @property
    def used_positions(self) -> list[int]:
        """The sorted positions of all columns that play a role."""
        return sorted({position for positions in self.roles.values() for position in positions})

    @property
    def unused_positions(self) -> list[int]:
        used = set(self.used_positions)
        return [position for position in range(len(self.header)) if position not in used]

    @property
    def unused_names(self) -> list[str]:
        """The distinct names of the columns that play no role, leaving out nameless columns."""
        names = [self.header[position] for position in self.unused_positions]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def has_choices(self) -> bool:
        """Whether the outcome column holds the option that was chosen, and not right or wrong."""
        return self.roles.get("correct") == find_column(self.header, self.layout.choice_column)

    @property
    def stamps_asking(self) -> bool:
        """Whether the time column says when a question was asked, and not when it was answered."""
        return self.roles.get("time") == find_column(self.header, self.layout.asked_at_column)
