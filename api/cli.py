"""The command line: it parses, calls `commands`, and prints."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fedquilt import commands
from fedquilt.shared_models.errors import UserError

app = typer.Typer(
    help="Train one diagnostic model across sites that each hold only some modalities.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a study key. Repeatable.")
]
Varies = Annotated[
    list[str] | None, typer.Option(metavar="KEY=A,B", help="Run for each value of a study key. Repeatable.")
]
Methods = Annotated[str | None, typer.Option(metavar="A,B", help="See docs/commands.md for the methods.")]
Folds = Annotated[
    int | None, typer.Option(min=1, help="Folds to cross-validate over. 1 is the study's split.")
]
Seeds = Annotated[int | None, typer.Option(min=1, help="How many seeds to run on each fold.")]
ExperimentFolder = Annotated[Path, typer.Option(help="The folder for the results. The same command resumes.")]
Extend = Annotated[
    bool, typer.Option("--resume", help="Reuse the folder's runs although the options changed.")
]


def _settings(sets: list[str] | None) -> dict[str, Any]:
    from fedquilt.shared_models.study import parse_setting

    return dict(map(parse_setting, sets or ()))


def _choices(varies: list[str] | None) -> dict[str, list[Any]]:
    from fedquilt.shared_models.study import parse_choices

    return dict(map(parse_choices, varies or ()))


def _words(text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").split()


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help="A folder with subjects.csv and a table per modality.")],
    out: Annotated[Path, typer.Option(help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Draft a study from a folder of tables."""
    study = commands.init(data, out, progress=True)
    print(f"Wrote {out}, with the modalities {', '.join(study.modalities)}. Next: fedquilt check {out}")


@app.command()
def check(study: StudyFile, sets: Sets = None) -> None:
    """Read a study's data, train nothing, and show what each site holds."""
    from fedquilt.reports.terminal import print_table

    found = commands.check(study, settings=_settings(sets))
    tables = {
        "Subjects with each modality": found.coverage,
        "Subjects whose modality is withheld": found.withheld,
        "Classes": found.classes,
        "Splits": found.splits,
    }
    for title, table in tables.items():
        if table.to_numpy().any():
            print_table(title, table.reset_index(allow_duplicates=True))
    for note in found.notes:
        print(f"Note: {note}")
    print(f"The study can run. Next: fedquilt simulate {study}")


@app.command()
def simulate(
    study: Annotated[Path | None, typer.Argument(help="A study file. Without one, a synthetic demo.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder.  [default: runs/NAME-N]")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of the weights and batches.")] = None,
    sets: Sets = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in the folder.")] = False,
) -> None:
    """Train a study across simulated sites on this machine."""
    from fedquilt.reports.terminal import print_table, run_notes, site_summary

    run = commands.simulate(study, out, seed=seed, settings=_settings(sets), resume=resume, progress=True)
    print_table(
        f"{run.model.study.name}: test subjects, after {run.metrics['rounds']} rounds",
        site_summary(run.metrics),
    )
    for note in run_notes(run.metrics):
        print(f"Note: {note}")
    print(f"The model is in {run.folder / 'model'}")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    data: Annotated[Path, typer.Argument(help="A folder with any of the model's modalities.")],
    out: Annotated[Path, typer.Option(help="The file for the predictions.")] = Path("predictions.csv"),
    evidence: Annotated[Path | None, typer.Option(help="A file for each modality's evidence.")] = None,
) -> None:
    """Predict for new subjects, with any subset of the modalities."""
    prediction = commands.predict(model, data, out, evidence=evidence, progress=True)
    print(f"Wrote {out}{f' and {evidence}' if evidence else ''}, for {len(prediction.ids):,} subjects.")


@app.command()
def compare(
    study: StudyFile,
    out: ExperimentFolder,
    methods: Methods = None,
    folds: Folds = None,
    seeds: Seeds = None,
    sets: Sets = None,
    vary: Varies = None,
    resume: Extend = False,
) -> None:
    """Compare federated training with FedAvg, each site alone, and pooled models, on the same folds."""
    from fedquilt.reports.terminal import print_table

    comparison = commands.compare(
        study,
        out,
        methods=_words(methods),
        folds=folds,
        seeds=seeds,
        settings=_settings(sets),
        vary=_choices(vary),
        resume=resume,
        progress=True,
    )
    print_table("Test subjects, as means over folds and seeds", comparison.table)
    print(f"The tables are in {out}")


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: cannot use {error.filename}: {error.strerror}. Check the path.", file=sys.stderr)
        sys.exit(2)
