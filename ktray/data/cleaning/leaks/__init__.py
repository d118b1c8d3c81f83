"""Find and mend the faults in how a log was stored that would give its answers away.

A model that exploits such a fault scores well on the test, even on coin flips, and fails in
service. Start at `steps.py`, which runs the detectors in order. Four faults are looked for:

- Copies: one answer is stored in several rows (`duplicates`, `copy_patterns`, `skill_pairs`).
- Twins: one student's history is stored under two ids (`twins`, `partial_twins`).
- Sorted ties: rows with the same time were sorted by outcome (`sorted_ties`).
- Bundles: several answers were handed in together (`bundles`).

These words are used throughout:

- A *sorted log* has its rows grouped by student, and each student's in the order answered.
- A *moment* is all of one student's rows with the same time. In a log without times, a student's
  whole history is one moment. A *tie* is a moment of two or more rows.
- A *copy* is a row that stores an answer again, and its *original* is the row that is kept. A
  *retry* looks similar, but is a real second answer to the same question.
- An *unscored* row stays in the history that a model reads, but is left out of the loss and the
  metrics.
"""
