"""The readers turn one file into `Records`: a row for each answer, and a column for each role.

A *role* is what a column means to ktray, such as "student", "skill", "correct" or "time". A
*layout* is a known export, such as ASSISTments 2009, which is recognised by its header. A *sheet*
is the reader of one kind of table, such as CSV or Parquet. Start at `formats.read_responses`.
"""
