"""The tower and the heads, on one device and at one precision."""

import contextlib
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from triveni.memory import disable_malloc_trim
from triveni.model.backend.device import Backend
from triveni.model.frames import PackedFrames
from triveni.model.heads.heads import HeadOutputs, Heads, LayerStates
from triveni.model.heads.regularizer import NO_REGULARIZER, Regularizer
from triveni.model.tower.shift import NO_CACHE, StreamingCache
from triveni.model.tower.tower import Tower
from triveni.model.tower.weights import TowerWeights

RECOMPILE_LIMIT = 64
"""Graphs per block class. They differ by trainability, gradient mode, cache use and input size."""


class Network:
    """Runs the forward pass in two stages: the frozen layers, then the adapted layers and heads."""

    def __init__(self, weights: TowerWeights, heads: Heads, backend: Backend) -> None:
        disable_malloc_trim()
        torch.set_num_threads(backend.threads)
        self.backend = backend
        self.device = torch.device(backend.device)
        self.heads = heads.to(self.device)
        self.tower = Tower(weights, backend, list(heads.unfrozen.values())).to(self.device)
        for layer, lora in heads.list_lora_layers():
            lora.attach_to(self.tower.layers[layer - 1])
        if backend.compile:
            self.compile_modules()

    def compile_modules(self) -> None:
        """Apply `torch.compile`. Afterwards, each new frame count triggers a compilation."""
        self.backend = replace(self.backend, compile=True)
        modules, options = self.tower.list_blocks(), {}
        if self.device.type == "cuda":
            # Between matmuls a GPU is memory-bound, so fusion across blocks pays off.
            # `deterministic` stops autotuning from changing the order of a reduction.
            modules = [self.tower.subsampler, *self.tower.layers, *self.heads.list_frame_heads()]
            options = {"deterministic": True, "triton.cudagraphs": self.backend.cuda_graphs}
        for module in (*modules, *self.heads.list_compilable_modules()):
            module.compile(dynamic=False, fullgraph=True, options=options)
        torch._dynamo.config.recompile_limit = RECOMPILE_LIMIT

    def disable_compilation(self) -> contextlib.AbstractContextManager[object]:
        """Return a context that runs eagerly, for input shapes that will not recur."""
        if self.backend.compile:
            return torch.compiler.set_stance("force_eager")
        return contextlib.nullcontext()

    def autocast(self) -> torch.autocast:
        """Return the autocast context. The heads keep float32 weights and compute in its dtype."""
        return self.backend.create_autocast()

    @torch.no_grad()
    def run_frozen_layers(
        self, frames: PackedFrames, cache: StreamingCache = NO_CACHE
    ) -> LayerStates:
        """Run the layers up to `heads.frozen_depth`, and return the states that the heads need."""
        if self.backend.cuda_graphs:  # Allow the graphs to overwrite their previous outputs.
            torch.compiler.cudagraph_mark_step_begin()
        states, x_TD = {}, self.tower.embed_frames(frames, cache)
        with self.autocast():  # As in `run_adapted_layers`, so both share compiled graphs.
            for layer in range(self.heads.frozen_depth + 1):
                if layer:
                    x_TD = self._run_layer(layer, x_TD, None, frames, cache)
                if self.heads.needs_state(layer):
                    states[layer] = x_TD
        return states

    def run_adapted_layers(
        self,
        states: LayerStates,
        frames: PackedFrames,
        cache: StreamingCache = NO_CACHE,
        regularizer: Regularizer = NO_REGULARIZER,
    ) -> HeadOutputs:
        """Run the layers above `heads.frozen_depth`, and the frame-wise heads."""
        run_layer = partial(self._run_layer, frames=frames, cache=cache)
        with self.autocast():
            return self.heads(states, run_layer, regularizer)

    def _run_layer(
        self,
        layer: int,
        x_TD: Tensor,
        adapter: nn.Module | None,
        frames: PackedFrames,
        cache: StreamingCache,
    ) -> Tensor:
        module = self.tower.layers[layer - 1]
        return module(x_TD, frames.position_T, adapter, *cache.get(module, ()))
