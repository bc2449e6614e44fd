"""`fedquilt compare` and `fedquilt sweep`, with the options that they share declared once."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fedquilt import experiments
from fedquilt.options import Engine, Sets, StudyFile, parse_sets
from fedquilt.shared_models.errors import UserError

Command = Callable[..., None]


def _shared(
    study: StudyFile,
    out: Annotated[Path, typer.Option(help="The folder for the results. The same command resumes.")],
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="Methods, or groups of them. See docs/comparing.md.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(min=1, help="Folds to cross-validate over. 1 is the study's split.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many seeds to run on each fold.")] = None,
    sets: Sets = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Run for each value of a study key. Repeatable."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Reuse the folder's runs although the options changed.")
    ] = False,
    engine: Engine = "local",
) -> dict[str, Any]:
    """The command line's options as the functions' arguments."""
    from fedquilt.shared_models.study import parse_choices

    parsed = {"settings": parse_sets(sets), "vary": dict(map(parse_choices, vary or ())), "progress": True}
    plain = {"methods": methods, "folds": folds, "seeds": seeds, "resume": resume, "engine": engine}
    return {"study": study, "out": out, **plain, **parsed}


def _experiment(command: Command) -> Command:
    """Give a command the shared options, in place of its first parameter."""
    shared, own = (
        inspect.signature(_shared).parameters,
        list(inspect.signature(command).parameters.values())[1:],
    )

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(_shared(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *own]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


@_experiment
def compare(
    shared: dict[str, Any],
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="METHOD", help="What the others are set against.  [default: federated, or the first]"
        ),
    ] = None,
) -> None:
    """Compare methods on the same folds. By default: federated, FedAvg, each site alone, and pooled."""
    from fedquilt.reports.tables import in_brief
    from fedquilt.reports.terminal import print_report, print_table

    for table in in_brief(experiments.compare(**shared, reference=reference).printed):
        print_table(table.caption, table.cells)
    print_report(shared["out"])
    print(f"The tables are in {shared['out']}")


@_experiment
def sweep(
    shared: dict[str, Any],
    epsilon: Annotated[str, typer.Option(help="The budgets. inf is no privacy.")] = "0.5,1,3,8,inf",
) -> None:
    """Plot what each privacy budget costs in accuracy."""
    from fedquilt.reports.terminal import print_report, print_table

    try:
        budgets = [float(word) for word in epsilon.replace(",", " ").split()]
    except ValueError as error:
        raise UserError(
            f"--epsilon: '{epsilon}' is not a list of numbers. Write it like 0.5,1,3,inf."
        ) from error
    result = experiments.sweep(**shared, epsilon=budgets)
    print_table("Exact test AUC at all sites, with 95% intervals over the runs", result.overall)
    print_report(shared["out"])
    print(f"The plot is {shared['out'] / 'sweep.png'}, and its data is beside it.")
