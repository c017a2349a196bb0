"""Printing what was measured."""


def table(columns: dict[str, dict[str, str]]) -> str:
    labels = next(iter(columns.values()))
    rows = [["", *columns], *([label, *(column[label] for column in columns.values())] for label in labels)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
