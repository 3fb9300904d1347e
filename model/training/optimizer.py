"""AdamW with warmup and cosine decay. The schedule is a stateless function of the step."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from triveni.model.heads.heads import Heads
from triveni.model.heads.outputs import FactoredOutput
from triveni.model.settings import TrainSettings

ADAMW_STATE_KEYS = ("exp_avg", "exp_avg_sq", "step")


def compute_learning_rate(settings: TrainSettings, step: int, total_steps: int) -> float:
    """Return the learning rate of `step` (1-based). Warmup takes at most half of the run."""
    warmup = min(settings.warmup_steps, total_steps // 2)
    if step <= warmup:
        return settings.lr * step / warmup
    cosine = (1 + math.cos(math.pi * (step - warmup) / (total_steps - warmup))) / 2
    return settings.lr * (settings.final_lr_factor + (1 - settings.final_lr_factor) * cosine)


def _get_lr_factor(name: str, settings: TrainSettings) -> float:
    if name.startswith("unfrozen."):
        return settings.tower_lr_factor
    if name.startswith("lora."):
        return settings.lora_lr_factor
    if name.startswith("reader."):
        return settings.reader_lr_factor
    writes_to_tower = name.startswith("adapters.") or ".feedback." in name
    return 1 if writes_to_tower else settings.head_lr_factor


class Optimizer:
    """AdamW on one flat gradient buffer.

    It calls torch's functional API, because the class accepts no `found_inf` and spends a second
    on imports.
    """

    def __init__(
        self, heads: Heads, settings: TrainSettings, script_lr_factors: Mapping[str, float] = {}
    ) -> None:
        """`script_lr_factors` scales the learning rate of scripts that a warm start has added."""
        self.settings = settings
        self.parameters = dict(heads.named_parameters())
        self._groups: dict[float, list[str]] = {}
        self._state: dict[str, Tensor] = {}
        # One tensor holds every gradient, so a step needs one all-reduce. A script that is absent
        # from a step has a zero gradient, as it would with the full softmax.
        sizes = [parameter.numel() for parameter in heads.parameters()]
        self.gradients = heads.output.norm.bias.new_zeros(sum(sizes))
        views = self.gradients.split(sizes)
        for (name, parameter), view in zip(self.parameters.items(), views, strict=True):
            parameter.grad = view.view_as(parameter)
            script = name.partition(".pieces.")[2].partition(".")[0]
            factor = _get_lr_factor(name, settings) * script_lr_factors.get(script, 1)
            self._groups.setdefault(factor, []).append(name)
            for key in ADAMW_STATE_KEYS:
                shape = () if key == "step" else parameter.shape
                self._state[f"{name}.{key}"] = view.new_zeros(shape)
        # The script logits are rows of one parameter, so their updates are rescaled after the step.
        self.extra_update_scales = {
            parameter: parameter.new_tensor(
                [script_lr_factors.get(s, 1) - 1 for s in ("", *head.script_sizes)]
            )
            for head in heads.modules()
            if script_lr_factors and isinstance(head, FactoredOutput)
            for parameter in head.script.parameters()
        }

    def step(self, lr: float) -> Tensor:
        """Clip, apply and zero the gradients, and return their norm. Skip if it is not finite."""
        norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.settings.clip_norm)
        old_values = {p: p.detach().clone() for p in self.extra_update_scales}
        if norm.device.type != "mps":  # The fused kernel reads `found_inf`, which avoids a sync.
            self._update_parameters(lr, (~norm.isfinite()).float())
        elif norm.isfinite():
            self._update_parameters(lr, None)
        for parameter, scale_K in self.extra_update_scales.items():
            parameter.data.t().addcmul_((parameter.data - old_values[parameter]).t(), scale_K)
        self.gradients.zero_()
        return norm

    @torch.no_grad()
    def _update_parameters(self, lr: float, found_inf: Tensor | None) -> None:
        for factor, names in self._groups.items():
            parameters: list[Any] = [self.parameters[name] for name in names]
            exp_avgs, exp_avg_sqs, steps = (
                [self._state[f"{n}.{key}"] for n in names] for key in ADAMW_STATE_KEYS
            )
            adamw(
                parameters,
                [parameter.grad for parameter in parameters],
                exp_avgs=exp_avgs,
                exp_avg_sqs=exp_avg_sqs,
                max_exp_avg_sqs=[],
                state_steps=steps,
                fused=True,
                found_inf=found_inf,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr * factor,
                weight_decay=self.settings.weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Tensor]:
        """Return the moments and step counts, keyed `<parameter name>.<state key>`."""
        return dict(self._state)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Copy `state` into the existing tensors. It may have other keys too."""
        for name, value in self._state.items():
            value.copy_(state[name])
