"""Tables as CSV and as LaTeX. Users' names stay text in both."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

from pcprep.toolkit import printable
from pctrain.report.display import Table

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")  # noqa: RUF001  Excel takes the full-width signs too.
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*`'"}  # Bare, these would continue the `\\` before them, or form ligatures.
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)


def csv_text(records: Sequence[Mapping[str, object]]) -> str:
    """Return a line for each record, under all their keys. Text that a spreadsheet would compute gets a `'` first."""
    header = list(dict.fromkeys(key for record in records for key in record))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    rows: list[Sequence[object]] = [header, *([record.get(key) for key in header] for record in records)]
    for row in rows:
        writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def latex_text(table: Table, caption: str) -> str:
    """Return a floating table, which needs the package booktabs."""
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex(caption)}}}",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\toprule",
        _latex_row(table.header),
        r"\midrule",
        *map(_latex_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _inert(text: str) -> str:
    return "'" * bool(_FORMULA.match(text)) + printable(text)


def _latex_row(cells: Iterable[object]) -> str:
    return " & ".join(_latex(str(cell)) for cell in cells) + r" \\"


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))
