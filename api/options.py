"""What the groups of commands share."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a study key. Repeatable.")
]
Engine = Annotated[str, typer.Option(metavar="local|ray", help="Where to run. See docs/scaling-out.md.")]
Fingerprint = Annotated[str | None, typer.Option(help="Refuse the file unless it has this fingerprint.")]


def group(purpose: str) -> typer.Typer:
    return typer.Typer(help=purpose, no_args_is_help=True, rich_markup_mode=None)


def parse_sets(sets: list[str] | None) -> dict[str, Any]:
    from fedquilt.shared_models.study import parse_setting

    return dict(map(parse_setting, sets or ()))


def as_typed(study: Path, sets: list[str] | None) -> str:
    """For the command that is suggested next, which must have the same study."""
    return shlex.join([str(study), *(word for setting in sets or () for word in ("--set", setting))])


def parse_names(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("fedquilt").setLevel(logging.INFO)
