"""Replays a decoding step as a CUDA graph, which removes the cost of launching its kernels."""

import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

from nlcl.core.progress import notice

Result = TypeVar("Result")


class StepGraphs:
    """One graph for each bucket of rows. The step must change its tensors in place."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._first: torch.cuda.CUDAGraph | None = None  # never dropped: it keeps the pool alive
        self._capturable: bool | None = None

    def forget(self) -> None:
        """Call when the tensors that the graphs read are replaced."""
        self._graphs = {}

    def run(self, bucket: int, step: Callable[[], None]) -> None:
        if self._capturable is None:
            self._capturable = self._on_side_stream(lambda: _runs_without_waiting(step))
            if not self._capturable:
                notice("Decoding without CUDA graphs: this model reads values back from the GPU")
        elif not self._capturable:
            step()
        else:
            if bucket not in self._graphs:
                self._graphs[bucket] = self._on_side_stream(lambda: self._capture(step))
                self._first = self._first or self._graphs[bucket]
            self._graphs[bucket].replay()

    def _capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Not torch.cuda.graph(): it empties the allocator's cache, which training would have to refill.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        return graph

    def _on_side_stream(self, work: Callable[[], Result]) -> Result:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result


def _runs_without_waiting(step: Callable[[], None]) -> bool:
    """Runs the step. One that reads a value back from the GPU, as expert routing may, cannot be captured."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return not any("called a synchronizing" in str(warning.message) for warning in caught)


def graphs_for(device: torch.device) -> StepGraphs | None:
    return StepGraphs() if device.type == "cuda" else None
