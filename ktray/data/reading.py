"""The options that one log is read with: the flags given, over those that a model remembers."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ktray.data.interactions import InferredOptions, Rules
from ktray.data.options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    """A flag always holds. The step that uses a remembered option forgets it if it does not fit."""

    remembered: frozenset[str] = frozenset()
    follows: InferredOptions | None = None  # only for a log that a trained model will score
    skills_are_listed: bool = False  # in the table of --items, which may have attributes alone
    rules: Rules = Rules.CURRENT
    is_published: bool = False  # a named set, whose rows stay as its authors left them

    @classmethod
    def over(
        cls, given: ReadOptions, memory: dict[str, Any], follows: InferredOptions | None = None
    ) -> Self:
        remembered = frozenset(memory.keys() - given.chosen.keys())
        rules = Rules.CURRENT if follows is None else follows.rules
        return cls(**memory | given.chosen, remembered=remembered, follows=follows, rules=rules)

    @property
    def is_format_2(self) -> bool:
        """Whether the log is read for a run of format 1 or 2, and so as that run read its own."""
        return self.rules == Rules.FORMAT_2

    @property
    def merges_copies(self) -> bool:
        if self.merge_repeats is None:
            return not self.is_published
        return self.merge_repeats

    def forgetting(self, *names: str) -> Self:
        """Without those of these options that are only remembered."""
        forgotten = self.remembered.intersection(names)
        unset: dict[str, Any] = {name: getattr(ReadOptions, name) for name in forgotten}
        return replace(self, **unset, remembered=self.remembered.difference(names))

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(**{one.name: getattr(self, one.name) for one in fields(ReadOptions)})
