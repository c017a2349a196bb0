"""What a user asks of the tables and the report, beyond the folder."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from icl_lab.analysis import display
from icl_lab.files import fingerprint
from icl_lab.runs.selection import ALIASES, Selection


@dataclass(frozen=True)
class View:
    selection: Selection = field(default_factory=Selection)
    contrast: tuple[str, ...] = ()  # the settings along which run sets are compared
    names: display.Names = field(default_factory=dict)

    @staticmethod
    def of(output_dir: Path, words: Iterable[str] = ()) -> "View":
        """From `contrast=`, `names=` and filters."""
        wanted = Selection.of(words).wanted
        along = [ALIASES.get(key, key) for key in filter(None, wanted.pop("contrast", "").split(","))]
        path = Path(wanted["names"]).expanduser() if "names" in wanted else output_dir / display.FILE
        names = display.read_names(path) if wanted.pop("names", None) or path.exists() else {}
        return View(Selection(wanted), tuple(dict.fromkeys(along)), names)

    @property
    def notes(self) -> list[str]:
        said = f"Only the runs with {self.selection} were read, so Holm's family is this selection."
        return [said] if self.selection.wanted else []

    @property
    def scope(self) -> str:
        """A name for its files and LaTeX labels, so that one paper can use several views."""
        pairs = self.selection.wanted | ({"contrast": ",".join(self.contrast)} if self.contrast else {})
        exact = "-".join(f"{key}-{value}" for key, value in sorted(pairs.items())).replace(",", "+")
        name = re.sub(r"[^\w.+-]", "-", exact, flags=re.ASCII)[:80]
        return name if name == exact else f"{name}-{fingerprint(exact)[:6]}"
