"""From one file to records: a row an answer, with its columns named by their role."""
