"""Sites side by side, in forked copies of this process. They share its imports and its data."""

import multiprocessing
import signal
import sqlite3
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import torch

from fedquilt.server.grid import node_context
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.flower import ClientApp, Message
from fedquilt.simulations.grid import WORKER_LOST, LocalGrid, SimulatedGrid

MOST_AHEAD = 4  # replies of one worker that the coordinator holds before it needs them
# A round costs a site about as much as this many subjects do, plus its batch.
FIXED_COST, LARGEST_BATCH = 200, 800
SECONDS_TO_START = 10.0


@dataclass(frozen=True)
class Worker:
    process: BaseProcess
    pipe: Connection
    nodes: Sequence[int]
    unsent: list[Message] = field(default_factory=list)
    replies: deque[Message] = field(default_factory=deque)


class ForkedGrid(SimulatedGrid):
    """Each site stays with one worker, and replies must be pulled in the order of their requests."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._hosts = {node: worker for worker in workers for node in worker.nodes}
        super().__init__(sorted(self._hosts))
        self._workers = workers
        self._awaited: dict[str, Worker] = {}

    def deliver(self, message_id: str, message: Message) -> None:
        worker = self._awaited[message_id] = self._hosts[message.metadata.dst_node_id]
        worker.unsent.append(message)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            worker = self._awaited.pop(message_id)
            try:
                self._send()
                while not worker.replies:
                    self._receive()
            except (EOFError, OSError):
                self.lost = True
                raise UserError(WORKER_LOST) from None
            yield worker.replies.popleft()

    def _send(self) -> None:
        """A worker's requests go together, so that the content which they share is copied once."""
        for worker in self._workers:
            if worker.unsent:
                worker.pipe.send(worker.unsent)
                worker.unsent.clear()

    def _receive(self) -> None:
        ready = wait([worker.pipe for worker in self._workers if len(worker.replies) < MOST_AHEAD])
        for worker in self._workers:
            if worker.pipe in ready:
                worker.replies.append(worker.pipe.recv())


@contextmanager
def side_by_side(apps: Mapping[int, ClientApp], subjects: Mapping[int, int]) -> Iterator[SimulatedGrid]:
    """A worker for each of PyTorch's threads. Where that is one, or forks are unsafe, sites take turns."""
    threads = torch.get_num_threads()
    count, workers = min(threads, len(apps)), list[Worker]()
    in_turn = LocalGrid(apps)  # making a grid also names the run for Flower, which the forks inherit
    if count < 2 or not _may_fork():
        yield in_turn
        return
    context = multiprocessing.get_context("fork")
    try:
        for nodes in share_out(subjects, count):
            near, far = context.Pipe()
            inherited = [near, *(worker.pipe for worker in workers)]
            process = context.Process(target=_work, args=(far, inherited, apps), daemon=True)
            process.start()
            far.close()
            workers.append(Worker(process, near, nodes))
        if all(map(_has_started, workers)):
            torch.set_num_threads(1)  # so that the coordinator, too, gives the bits of a run in one process
            yield ForkedGrid(workers)
        else:
            yield in_turn
    finally:
        torch.set_num_threads(threads)
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.pipe.close()


def _may_fork() -> bool:
    """A fork keeps for ever the locks that other threads held, such as those of a simulation beside this."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return sys.platform == "linux" and on_main_thread and not multiprocessing.current_process().daemon


def _has_started(worker: Worker) -> bool:
    with suppress(EOFError, OSError):
        return worker.pipe.poll(SECONDS_TO_START) and worker.pipe.recv()
    return False


def share_out(subjects: Mapping[int, int], workers: int) -> list[list[int]]:
    """Each site, largest first, goes to the worker that has the least so far."""
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [0] * workers
    for node in sorted(subjects, key=lambda node: -min(subjects[node], LARGEST_BATCH)):
        lightest = loads.index(min(loads))
        shares[lightest].append(node)
        loads[lightest] += FIXED_COST + min(subjects[node], LARGEST_BATCH)
    return shares


def _work(pipe: Connection, inherited: Sequence[Connection], apps: Mapping[int, ClientApp]) -> None:
    """It ends when the coordinator's end of the pipe closes, so it holds no copy of any such end."""
    for end in inherited:
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stderr = sys.__stderr__  # a progress bar's stand-in for it may have been locked at the fork
    torch.set_num_threads(1)
    with suppress(EOFError, ConnectionError):
        _open_a_database()
        pipe.send(_can_train())
        while True:
            for message in pipe.recv():
                node = message.metadata.dst_node_id
                pipe.send(apps[node](message, node_context(node)))


def _open_a_database() -> None:
    """If another thread was in SQLite at the fork, as a notebook's may be, hang now and not at a ledger."""
    with tempfile.NamedTemporaryFile() as file:
        sqlite3.connect(file.name).close()


def _can_train() -> bool:
    """On a machine with a GPU, PyTorch refuses gradients in the fork of a process that has taken one."""
    try:
        torch.ones((), requires_grad=True).backward()
    except RuntimeError:
        return False
    return True
