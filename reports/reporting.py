"""Writing a folder's `report.html`, and an experiment's figures beside it."""

from collections.abc import Callable
from pathlib import Path

from markupsafe import Markup

from fedquilt.reports.comparison_page import comparison_page
from fedquilt.reports.experiment import Experiment
from fedquilt.reports.run_page import run_page
from fedquilt.reports.sweep_page import sweep_page
from fedquilt.shared_models.errors import UserError, plain
from fedquilt.shared_models.folders import EXPERIMENT_RECORD, REPORT, RUN_RECORD
from fedquilt.shared_models.storage import write_whole


def write_report(folder: Path) -> Path:
    try:
        page, pictures = _drawn(folder)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"The results in {folder} are damaged ({plain(error)}). Restore them from a copy."
        ) from error
    for name, picture in pictures.items():
        if picture:
            write_whole(folder / f"{name}.svg", picture)
        else:
            (folder / f"{name}.svg").unlink(missing_ok=True)
    write_whole(folder / REPORT, page)
    return folder / REPORT


def report_if_possible(folder: Path, note: Callable[[str], None]) -> None:
    """For the end of a run, whose results are already saved and must not be lost to a page."""
    try:
        (folder / REPORT).unlink(missing_ok=True)
        write_report(folder)
    except Exception as error:
        note(f"The results are saved, but their report could not be made: {plain(error)}")


def _drawn(folder: Path) -> tuple[str, dict[str, Markup | None]]:
    if (folder / RUN_RECORD).is_file():
        return run_page(folder), {}
    if not (folder / EXPERIMENT_RECORD).is_file():
        raise UserError(f"{folder} holds no results of a run, comparison or sweep. Give one's folder.")
    experiment = Experiment.open(folder)
    return sweep_page(experiment) if experiment.kind == "sweep" else comparison_page(experiment)
