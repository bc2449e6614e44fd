"""What a simulation and a deployment both do around the rounds: keep, report and save the run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from fedquilt.server.coordinator import Coordinator
from fedquilt.server.figures import run_figures
from fedquilt.server.results import history_table, summarise
from fedquilt.server.run_folder import RunFolder
from fedquilt.server.state import ServerState
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.figures import RunFigures
from fedquilt.shared_models.folders import HISTORY, METRICS
from fedquilt.shared_models.privacy import statement
from fedquilt.shared_models.run_figures import save_figures
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.storage import write_json, write_whole
from fedquilt.shared_models.study import Study


class Reporter(Protocol):
    def update(self, name: str, done: int, most: int, remark: str = "") -> None: ...

    def note(self, *notes: str) -> None: ...


@dataclass(frozen=True)
class Result:
    folder: Path
    model: Model
    metrics: dict[str, Any]
    history: pd.DataFrame
    figures: RunFigures

    def save(self) -> None:
        """`metrics.json` comes last, and marks the run as finished."""
        self.model.save(self.folder / "model")
        write_whole(
            self.folder / statement.FILE, statement.in_words(self.model.study.name, self.model.privacy)
        )
        write_table(self.history, self.folder / HISTORY)
        save_figures(self.figures, self.folder)
        write_json(self.folder / METRICS, self.metrics)


def result_of(study: Study, state: ServerState, folder: Path, seeded: bool) -> Result:
    """`seeded` says that the sites' noise was fixed, as only a simulation can."""
    privacy = statement.make_statement(study, state.findings.terms, seeded)
    model = Model(study, state.findings.fit, privacy)
    return Result(
        folder, model, summarise(study, state, privacy), history_table(state), run_figures(study, state)
    )


def keeper(coordinator: Coordinator, folder: RunFolder, progress: Reporter) -> Callable[[ServerState], None]:
    """What to do after each round. A private round cannot be repeated, so each one is saved."""

    def on_round(state: ServerState) -> None:
        folder.checkpoint(state, always=coordinator.study.privacy is not None)
        record, before = state.history[-1], state.history[-2].left_out if state.history[1:] else {}
        for site, reason in record.left_out.items():
            if before.get(site) != reason:
                progress.note(f"Round {record.round}: {site} is left out, since {reason}.")
        for site, reason in record.ignored.items():
            progress.note(f"Round {record.round}: a reply from {site} is ignored, since {reason}.")
        stage = coordinator.stages[state.stage - (state.work is None)]
        done = sum(earlier.stage == stage.name for earlier in state.history)
        loss = "" if record.validation_loss is None else f"validation loss {record.validation_loss:.4f}"
        if stage.most_rounds > 1:
            progress.update(stage.name, done, done if state.work is None else stage.most_rounds, loss)

    return on_round
