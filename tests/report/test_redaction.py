import numpy as np
import pandas as pd

from ktray.data.dataset import examine
from ktray.report.redaction import redact


def test_the_student_ids_that_the_audit_quotes_are_removed():
    students = ["O'Neil", "o'neil", 'say "it\'s"', *(str(number) for number in range(21))]
    log = pd.DataFrame({"student": students * 2, "skill": "k", "correct": [0, 1] * 24})
    log["fold"] = np.where(log.index == 2, 2, 1)
    messages = []
    for dataset in (examine(log), examine(log.drop(columns="fold"), test=log[:2])):
        messages += [*dataset.warnings, *dataset.interactions.notes]

    original = " ".join(messages)
    redacted = " ".join(redact(message) for message in messages)
    for part_of_id in ("Neil", "neil", "say"):
        assert part_of_id in original
        assert part_of_id not in redacted
    assert "column 'fold'" in redacted


def test_a_uri_in_a_message_loses_its_key_and_its_query():
    message = "Cannot read s3://AKIA:se/cr+et@school/log.csv?token=secret today."
    assert redact(message) == "Cannot read s3://school/log.csv today."
