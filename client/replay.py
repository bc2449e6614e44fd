"""A GPU runs a small step faster than Python can launch it, so a step is recorded once and replayed."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

REPLAY_FROM = 8  # steps: recording costs about as much as a few of them


@functools.cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded. Each other one keeps a workspace, so one is reused."""
    return torch.cuda.Stream(device)


def replayed(step: Callable[[Tensor], Tensor], picks: Tensor, generator: torch.Generator) -> list[Tensor]:
    """The step's result on each row of `picks`, as a CUDA graph. It may draw from `generator` alone."""
    stream, graph, chosen = _stream(picks.device), torch.cuda.CUDAGraph(), picks[0].clone()
    with torch.cuda.device(picks.device):  # the generator's seed and offset go to the current GPU
        graph.register_generator_state(generator)
    stream.wait_stream(torch.cuda.current_stream(picks.device))
    with torch.cuda.stream(stream):
        results = [step(chosen)]  # libraries set themselves up in this one
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            latest = step(chosen)
        for row in picks[1:]:
            chosen.copy_(row)
            graph.replay()
            results.append(latest.clone())
    stream.synchronize()
    return results
