"""`icl-lab remove`: list the runs that filters choose, and on request set them aside. Nothing is deleted."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from icl_lab.errors import UserError
from icl_lab.runs.format import run_folders
from icl_lab.runs.selection import Selection
from icl_lab.runs.status import survey, tally


def remove(output_dir: Path, selection: Selection, confirmed: bool) -> Iterator[str]:
    """The lines to print. The runs move only after their list has been taken."""
    if not selection.wanted:
        raise UserError("remove needs a filter that says which runs, such as model=gpt2 or seed=3,4.")
    if not (statuses := survey(selection.among(run_folders(output_dir), or_unknown=False))):
        raise UserError(f"There are no runs in {output_dir}. Name the folder that holds yours.")
    yield from (f"{status.stage:<8} {status.folder.name}" for status in statuses)
    if active := [status for status in statuses if status.stage in ("running", "waiting")]:
        raise UserError(
            f"Nothing was removed, since some of these runs are under way ({tally(active)}). Stop their "
            "jobs, or narrow the filters."
        )
    if not confirmed:
        yield f"Nothing was removed. Add confirm=true to move these to {output_dir / 'removed'}."
        return
    aside = output_dir / "removed" / datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")
    try:
        aside.mkdir(parents=True)
        for status in statuses:
            status.folder.rename(aside / status.folder.name)
    except OSError as error:
        raise UserError(
            f"Cannot move every run to {aside}: {error.strerror}. Check the permissions, and repeat the "
            "command."
        ) from error
    yield f"Moved them to {aside}. The tables and the report hold them until you make those again."
    yield "Delete that folder to free its space, or move its contents back into runs to undo this."
