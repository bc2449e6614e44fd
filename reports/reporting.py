"""Writing a folder's `report.html`."""

from collections.abc import Callable
from pathlib import Path

from fedquilt.reports.run_page import run_page
from fedquilt.shared_models.errors import UserError, plain
from fedquilt.shared_models.folders import RUN_RECORD
from fedquilt.shared_models.storage import write_whole

FILE = "report.html"


def write_report(folder: Path) -> Path:
    try:
        if not (folder / RUN_RECORD).is_file():
            raise UserError(
                f"{folder} holds no results. Give the --out folder of a run, comparison or sweep."
            )
        page = run_page(folder)
    except (KeyError, ValueError) as error:
        raise UserError(
            f"The results in {folder} are damaged ({plain(error)}). Restore them from a copy."
        ) from error
    write_whole(folder / FILE, page)
    return folder / FILE


def report_if_possible(folder: Path, note: Callable[[str], None]) -> None:
    """For the end of a run, whose results are already saved and must not be lost to a page."""
    try:
        (folder / FILE).unlink(missing_ok=True)
        write_report(folder)
    except Exception as error:
        note(f"The results are saved, but their report could not be made: {plain(error)}")
