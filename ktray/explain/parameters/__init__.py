"""This package describes the items and the skills of a log, in tables for authors and teachers.

- `items` has each item's difficulty and discrimination, and flags likely wrong answer keys. It
  takes the students' abilities from `abilities`, and fits each item with `calibration`.
- `irt_skills` has how fast each skill is learned and forgotten.
- `bkt_skills` has the probabilities that a tutor with BKT takes as its input.
- `log_parts` goes through a large log a part at a time, and `skill_labels` names a table's rows.
- `tables` says which model has which of the tables.
"""
