"""`Reading` holds the options with which one particular log is read.

A trained model remembers the flags that its training data was read with, and a new log is read
with them too. A flag that the user gives always holds. A *remembered* one holds only where it fits
the new log: `--encoding cp1252`, for example, is dropped for a file that is valid UTF-8.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ktray.data.interactions import CleaningRules, InferredOptions
from ktray.data.options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    """The reading flags, with where they came from and what else is known about the log."""

    # The names of the options that come from a trained model, and not from the user's flags.
    remembered: frozenset[str] = frozenset()
    # What was inferred from the model's training data, such as whether dates are day-first. It is
    # set only for a log that a trained model will score, and is None for training data.
    inferred_in_training: InferredOptions | None = None
    item_table_has_skills: bool = False  # The table of --items may also have only attributes.
    rules: CleaningRules = CleaningRules.CURRENT
    is_published: bool = False  # The log is a named set, whose rows stay as its authors left them.

    @classmethod
    def with_remembered_options(
        cls,
        flags: ReadOptions,
        remembered_options: dict[str, Any],
        inferred: InferredOptions | None = None,
    ) -> Self:
        """Combine the user's flags with the options that a model remembers. Flags win.

        `inferred` is what cleaning decided about the model's training data, such as the order of
        day and month, and by which version of its rules. It is None for new training data.
        """
        options = remembered_options | flags.non_default_options
        remembered = frozenset(
            name for name in remembered_options if name not in flags.non_default_options
        )
        rules = CleaningRules.CURRENT if inferred is None else inferred.rules
        return cls(**options, remembered=remembered, inferred_in_training=inferred, rules=rules)

    @property
    def is_format_2(self) -> bool:
        """Whether the log is for a run that an older ktray stored, in run format 1 or 2.

        Such a run's models must be given logs as they were trained on them, so newer reading
        rules are skipped.
        """
        return self.rules == CleaningRules.FORMAT_2

    @property
    def merges_copies(self) -> bool:
        """Whether several rows that record the same answer are merged into one.

        Without --merge-repeats or --no-merge-repeats they are, except in a public data set given
        by name, whose scores are to be comparable with published ones.
        """
        if self.merge_repeats is None:
            return not self.is_published
        return self.merge_repeats

    def without_remembered(self, *names: str) -> Self:
        """Return a copy with the named options reset to their defaults, if they are remembered.

        An option that the user gave as a flag is kept.
        """
        forgotten = self.remembered.intersection(names)
        # A dataclass keeps each field's default as an attribute of the class.
        defaults: dict[str, Any] = {name: getattr(ReadOptions, name) for name in forgotten}
        return replace(self, **defaults, remembered=self.remembered - forgotten)

    @property
    def options(self) -> ReadOptions:
        """The reading flags alone, as a plain `ReadOptions` that a run can store."""
        values = {field.name: getattr(self, field.name) for field in fields(ReadOptions)}
        return ReadOptions(**values)
