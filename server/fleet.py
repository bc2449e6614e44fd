"""Asking every site a question over a Flower grid, and adding up the answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.flower import Grid, Message, MessageType
from fedquilt.shared_models.packing import Arrays, unpack
from fedquilt.shared_models.payloads import Request
from fedquilt.shared_models.records import arrays_from_record, request_to_record

Answer = TypeVar("Answer")
NOT_FINITE = "its update was not finite"


@dataclass(frozen=True)
class Replies(Generic[Answer]):
    total: Answer
    by_site: dict[str, Answer]  # empty unless the stage asks for it
    left_out: dict[str, str]  # the reason, by site


@dataclass(frozen=True)
class Fleet:
    grid: Grid
    sites: Mapping[int, str]  # by Flower's node id

    def ask(
        self,
        request: Request,
        answer: type[Answer],
        by_site: bool,
        weights: Mapping[str, float] | None = None,
    ) -> Replies[Answer]:
        """Each reply is added as it comes, so memory does not grow with the number of sites.

        With `weights`, only those sites are asked, and the total is weighted.
        """
        nodes = [node for node, site in self.sites.items() if weights is None or site in weights]
        content = request_to_record(request)
        messages = [Message(content, node, MessageType.TRAIN, group_id=str(request.round)) for node in nodes]
        total: Arrays = {}
        answers, left_out = {}, {}
        for reply in self.grid.send_and_receive(messages):
            site = self.sites[reply.metadata.src_node_id]
            if reply.has_error():
                left_out[site] = str(reply.error.reason)
                continue
            arrays = arrays_from_record(reply.content)
            if not all(np.isfinite(array).all() for array in arrays.values()):
                left_out[site] = NOT_FINITE
                continue
            for name, array in arrays.items():
                array = array if weights is None else weights[site] * array
                total[name] = total[name] + array if name in total else array
            if by_site:
                answers[site] = unpack(answer, arrays)
        if not total:
            reasons = listing(f"{site}: {reason}" for site, reason in left_out.items())
            hint = (
                " Lower training.learning_rate or federation.learning_rate."
                if NOT_FINITE in left_out.values()
                else ""
            )
            raise UserError(f"No site could take part in round {request.round} ({reasons}).{hint}")
        return Replies(unpack(answer, total), answers, left_out)
