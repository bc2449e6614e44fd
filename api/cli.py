"""The command line: it parses, calls `commands`, and prints."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer
import typer.core

from fedquilt import commands, evaluating, experiments_cli, explaining, server_cli, site_cli
from fedquilt.options import Engine, Sets, StudyFile, as_typed, parse_sets
from fedquilt.shared_models.errors import UserError

# Help is plain text, which typer 0.20 would still escape for rich, as "\[required]".
typer.core.HAS_RICH = False

app = typer.Typer(
    help="Train one diagnostic model across sites that each hold only some modalities.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(server_cli.app, name="server")
app.add_typer(site_cli.app, name="site")

MappingFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="How the folder's files map to the study: docs/formats.md."),
]


@app.command()
def init(
    data: Annotated[Path | None, typer.Argument(help="A folder with subjects.csv and each modality.")] = None,
    out: Annotated[Path, typer.Option(help="The study file to write.")] = Path("study.yaml"),
    layout: Annotated[str | None, typer.Option(metavar="NAME", help="adni, gamma or harvard30k.")] = None,
    mapping: MappingFile = None,
    dictionary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of columns, in place of data.")
    ] = None,
) -> None:
    """Draft a study from a data folder, or from a data dictionary."""
    study = commands.init(data, out, layout=layout, mapping=mapping, dictionary=dictionary, progress=True)
    step = f"fedquilt check {out}" + ("" if data else " --set data=FOLDER")
    print(f"Wrote {out}, with the modalities {', '.join(study.modalities)}. Next: {step}")


@app.command()
def synth(
    study: StudyFile,
    out: Annotated[Path, typer.Option(help="A new folder for the data.")],
    subjects: Annotated[int | None, typer.Option(help="How many, over all sites.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the values.")] = 0,
    sets: Sets = None,
) -> None:
    """Write a synthetic folder of a study's shape. It is for rehearsal, and is the sites' template."""
    written = commands.synth(study, out, subjects=subjects, seed=seed, settings=parse_sets(sets))
    print(f"Wrote synthetic data to {out}. Next: fedquilt simulate {written}")


@app.command()
def check(study: StudyFile, sets: Sets = None) -> None:
    """Read a study's data, and show what each site holds. It trains nothing."""
    from fedquilt.reports.terminal import print_table

    found = commands.check(study, settings=parse_sets(sets))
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
    print(f"The study can run. Next: fedquilt simulate {as_typed(study, sets)}")


@app.command()
def simulate(
    study: Annotated[Path | None, typer.Argument(help="A study file. Without one, a synthetic demo.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder.  [default: runs/NAME-N]")] = None,
    seed: Annotated[
        int | None,
        typer.Option(help="Makes the run repeatable. It also fixes any noise, which voids privacy."),
    ] = None,
    sets: Sets = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in the folder.")] = False,
    engine: Engine = "local",
) -> None:
    """Train a study across simulated sites on this machine."""
    from fedquilt.reports.terminal import print_run

    run = commands.simulate(
        study, out, seed=seed, settings=parse_sets(sets), resume=resume, engine=engine, progress=True
    )
    print_run(run.model, run.metrics, run.folder)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    data: Annotated[Path, typer.Argument(help="A folder with any of the model's modalities.")],
    out: Annotated[Path, typer.Option(help="The file for the predictions.")] = Path("predictions.csv"),
    evidence: Annotated[Path | None, typer.Option(help="A file for each modality's evidence.")] = None,
    mapping: MappingFile = None,
    maps: Annotated[Path | None, typer.Option(help="A new folder for each image's Grad-CAM map.")] = None,
) -> None:
    """Predict for new subjects, with any subset of the modalities."""
    prediction = commands.predict(
        model, data, out, evidence=evidence, maps=maps, mapping=mapping, progress=True
    )
    print(f"Wrote {out}{f' and {evidence}' if evidence else ''}, for {len(prediction.ids):,} subjects.")
    if maps:
        print(f"The maps are listed in {maps / 'maps.csv'}")


@app.command()
def evaluate(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    data: Annotated[Path, typer.Argument(help="A folder with subjects.csv and any of the modalities.")],
    out: Annotated[Path, typer.Option(help="A new folder for the results.")],
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Subgroups beside the sites. Repeatable.")
    ] = None,
    mapping: MappingFile = None,
) -> None:
    """Validate a model on a new labelled cohort. It gives intervals, by subgroup and by modalities."""
    from fedquilt.reports.evaluation import print_evaluation

    print_evaluation(evaluating.evaluate(model, data, out, by=by or (), mapping=mapping, progress=True), out)


@app.command()
def explain(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    data: Annotated[Path, typer.Argument(help="A folder with any of the model's modalities.")],
    subject: Annotated[str, typer.Option(metavar="ID", help="The subject's id.")],
    out: Annotated[Path, typer.Option(help="The file for the page.")] = Path("page.html"),
    label: Annotated[str | None, typer.Option(metavar="CLASS", help="Another than the predicted.")] = None,
    mapping: MappingFile = None,
) -> None:
    """Write a page that explains one subject's prediction."""
    explaining.explain(model, data, subject, out, label=label, mapping=mapping, progress=True)
    print(f"Wrote {out}. It holds patient data, so only you can read it.")


app.command()(experiments_cli.compare)
app.command()(experiments_cli.sweep)


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A finished run, comparison or sweep.")]) -> None:
    """Write a folder's report again: one HTML file that opens offline."""
    print(f"Wrote {commands.report(folder)}")


@app.command()
def audit(
    study: StudyFile,
    out: Annotated[Path, typer.Option(help="A new folder for the result.")],
    sets: Sets = None,
) -> None:
    """Test a private study's simulated run with canaries. That bounds its epsilon from below."""
    from fedquilt.reports.terminal import print_table

    table = commands.audit(study, out, settings=parse_sets(sets), progress=True)
    print_table("Epsilon: claimed, and bounded from below with 95% confidence", table.drop(columns="holds"))
    if not table["holds"].all():
        print("FAILED: the canaries were found more often than the claim allows. Do not rely on it.")
        raise typer.Exit(1)
    print("The claim stands: no lower bound is above it. An audit can refute a claim, and never prove one.")


def main() -> None:
    # Torch's objects live to the end. Searching them for garbage, as it loads and at exit, takes a second.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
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
