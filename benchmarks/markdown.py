"""This module prints a benchmark's results as a Markdown table, a row at a time."""

from collections.abc import Sequence


def print_header(caption: str, columns: Sequence[str]) -> None:
    print(f"\n{caption}\n")
    print_row(*columns)
    print_row(*("---" for _ in columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
