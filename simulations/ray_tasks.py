"""Functions as Ray tasks, such as an experiment's whole runs."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from fedquilt.shared_models.errors import UserError
from fedquilt.simulations.cluster import ray_running, shares
from fedquilt.simulations.grid import WORKER_LOST

Result = TypeVar("Result")


def spread(
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], count: int, gpu: bool
) -> Iterator[tuple[int, Result]]:
    """Each job's number and result, as they finish. A job is taken only when a worker is free for it."""
    with ray_running():
        workers, each = shares(count, gpu)
        task: Any = ray.remote(max_calls=0)(function)
        task, waiting = task.options(**each), enumerate(jobs)
        running: dict[Any, int] = {}
        try:
            while True:
                for number, job in itertools.islice(waiting, workers - len(running)):
                    running[task.remote(*job)] = number
                if not running:
                    return
                (done,), _ = ray.wait(list(running))
                yield running.pop(done), result_of(done)
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)


def result_of(reference: Any) -> Any:
    """A user's mistake arrives as itself, without Ray's traceback."""
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise
    except RayError as error:
        raise UserError(WORKER_LOST) from error
