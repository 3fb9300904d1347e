"""One Conformer layer. Attention and convolution are computed as sums of delayed copies."""

import math
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triveni.model.tower.linear import ClippedLinear, LinearFactory, RMSNorm, build_float_linear
from triveni.model.tower.shift import get_delayed_views
from triveni.model.tower.weights import TowerWeights


class FeedForward(nn.Module):
    """A macaron feed-forward block with a weighted residual connection."""

    def __init__(self, weights: TowerWeights, linear_factory: LinearFactory) -> None:
        super().__init__()
        self.norm_in = RMSNorm(weights.select_prefix("pre_layer_norm"))
        self.up = ClippedLinear(weights, ["ffw_layer_1"], linear_factory)
        self.down = ClippedLinear(weights, ["ffw_layer_2"], linear_factory)
        self.norm_out = RMSNorm(weights.select_prefix("post_layer_norm"))
        self.residual_weight = weights.config.residual_weight

    def forward(self, x_TD: Tensor) -> Tensor:
        update = self.norm_out(self.down(F.silu(self.up(self.norm_in(x_TD)))))
        return x_TD.add(update, alpha=self.residual_weight)


class Attention(nn.Module):
    """Causal sliding-window self-attention with relative position keys and soft-capped logits."""

    def __init__(self, layer_weights: TowerWeights, linear_factory: LinearFactory) -> None:
        super().__init__()
        weights, config = layer_weights.select_prefix("self_attn"), layer_weights.config
        self.norm_in = RMSNorm(layer_weights.select_prefix("norm_pre_attn"))
        self.qkv = ClippedLinear(weights, ["q_proj", "k_proj", "v_proj"], linear_factory)
        self.post = ClippedLinear(weights, ["post"], linear_factory)
        self.norm_out = RMSNorm(layer_weights.select_prefix("norm_post_attn"))
        self.logit_cap = config.attention_logit_cap
        self.kernel_dtype: torch.dtype | None = None
        """The dtype of the Triton kernel's inputs. None selects the PyTorch path."""

        # The key scale is folded into the queries, so the position keys are divided by it.
        key_scale = math.log2(1 + math.e)
        per_dim = F.softplus(weights["per_dim_scale"])
        self.query_scale = nn.Buffer(per_dim * key_scale / math.sqrt(len(per_dim)) / math.log(2))
        sinusoids_WD = _compute_sinusoids(config.attention_window, config.hidden_size)
        keys_WD = F.linear(sinusoids_WD, weights["relative_k_proj.weight"]) / key_scale
        self.delay_keys = nn.Buffer(keys_WD.unflatten(1, (config.num_attention_heads, -1)))

    def create_cache(self) -> tuple[Tensor, ...]:
        """Return zeroed keys and values for the W - 1 frames before a stream's first chunk."""
        return torch.zeros_like(self.delay_keys[1:]), torch.zeros_like(self.delay_keys[1:])

    def forward(self, x_TD: Tensor, position_T: Tensor, *cache: Tensor) -> Tensor:
        qkv_T3HC = self.qkv(self.norm_in(x_TD)).unflatten(1, (3, *self.delay_keys.shape[1:]))
        attend = self._attend_with_kernel if self.kernel_dtype else self._attend_with_shifts
        return x_TD + self.norm_out(self.post(attend(qkv_T3HC, position_T, *cache).flatten(1)))

    def _attend_with_shifts(
        self,
        qkv_T3HC: Tensor,
        position_T: Tensor,
        key_cache: Tensor | None = None,
        value_cache: Tensor | None = None,
    ) -> Tensor:
        window, (query, key, value) = len(self.delay_keys), qkv_T3HC.unbind(1)
        query = query * self.query_scale
        pairs = zip(get_delayed_views(key, window, key_cache), self.delay_keys, strict=True)
        logits_WTH = torch.stack(
            [(query * (delayed + offset)).sum(-1) for delayed, offset in pairs]
        )
        logits_WTH = torch.tanh(logits_WTH / self.logit_cap) * self.logit_cap
        out_of_range_WT = torch.arange(window, device=query.device)[:, None] > position_T
        weights_WTH = logits_WTH.masked_fill(out_of_range_WT[..., None], -math.inf).softmax(0)
        delayed_values = get_delayed_views(value, window, value_cache)
        return _compute_weighted_sum(delayed_values, weights_WTH[..., None])

    def _attend_with_kernel(self, qkv_T3HC: Tensor, position_T: Tensor, *cache: Tensor) -> Tensor:
        from triveni.model.kernels.attention import compute_attention

        frame_count = len(position_T)
        scales_3C = F.pad(self.query_scale[None], (0, 0, 0, 2), value=1)
        qkv_T3HC = (qkv_T3HC * scales_3C[:, None]).to(self.kernel_dtype)
        if cache:  # Prepend the cached frames. Their outputs, and so their queries, are unused.
            keys, values = cache
            leading = torch.stack([keys, keys, values], 1).to(self.kernel_dtype)
            qkv_T3HC = torch.cat([leading, qkv_T3HC])
            position_T = F.pad(position_T, (len(leading), 0))
            keys.copy_(qkv_T3HC[frame_count:, 1])
            values.copy_(qkv_T3HC[frame_count:, 2])
        output_THC = compute_attention(qkv_T3HC, self.delay_keys, position_T, self.logit_cap)
        return output_THC[len(position_T) - frame_count :].float()


class Convolution(nn.Module):
    """The gated, causal depthwise convolution block."""

    def __init__(self, weights: TowerWeights, linear_factory: LinearFactory) -> None:
        super().__init__()
        self.norm_in = RMSNorm(weights.select_prefix("pre_layer_norm"))
        self.start = ClippedLinear(weights, ["linear_start"], linear_factory)
        self.taps_WD = nn.Buffer(weights["depthwise_conv1d.weight"][:, 0].T.flip(0).contiguous())
        self.norm = RMSNorm(weights.select_prefix("conv_norm"))
        self.end = ClippedLinear(weights, ["linear_end"], linear_factory)

    def create_cache(self) -> tuple[Tensor, ...]:
        """Return zeroed inputs for the W - 1 frames before a stream's first chunk."""
        return (torch.zeros_like(self.taps_WD[1:]),)

    def forward(self, x_TD: Tensor, position_T: Tensor, cache: Tensor | None = None) -> Tensor:
        gated = F.glu(self.start(self.norm_in(x_TD)))
        delayed = get_delayed_views(gated, len(self.taps_WD), cache)
        masked = [x * (position_T >= delay)[:, None] for delay, x in enumerate(delayed)]
        return x_TD + self.end(F.silu(self.norm(_compute_weighted_sum(masked, self.taps_WD))))


class OutputNorm(nn.Module):
    """The final norm of a layer, preceded by the layer's adapter if it has one."""

    def __init__(self, weights: TowerWeights) -> None:
        super().__init__()
        self.norm = RMSNorm(weights)

    def forward(self, x_TD: Tensor, adapter: nn.Module | None) -> Tensor:
        return self.norm(x_TD if adapter is None else adapter(x_TD))


class ConformerLayer(nn.Module):
    """Feed-forward, attention, convolution, feed-forward and output norm."""

    def __init__(self, weights: TowerWeights, linear_factory: LinearFactory) -> None:
        super().__init__()
        self.first = FeedForward(weights.select_prefix("feed_forward1"), linear_factory)
        self.attention = Attention(weights, linear_factory)
        self.convolution = Convolution(weights.select_prefix("lconv1d"), linear_factory)
        self.second = FeedForward(weights.select_prefix("feed_forward2"), linear_factory)
        self.exit = OutputNorm(weights.select_prefix("norm_out"))

    @classmethod
    def create_trainable_copy(cls, weights: TowerWeights) -> Self:
        """Build a float32 layer in which every tensor except the clip ranges is a parameter."""
        layer = cls(weights, partial(build_float_linear, dtype=torch.float32))
        for module in layer.modules():
            if not isinstance(module, ClippedLinear):
                for name, tensor in list(module.named_buffers(recurse=False)):
                    setattr(module, name, nn.Parameter(tensor.clone()))
        return layer

    def create_cache(self) -> tuple[Tensor, ...]:
        """Return the streaming state: attention keys, attention values and convolution inputs."""
        return *self.attention.create_cache(), *self.convolution.create_cache()

    def forward(
        self, x_TD: Tensor, position_T: Tensor, adapter: nn.Module | None = None, *cache: Tensor
    ) -> Tensor:
        x_TD = self.attention(self.first(x_TD), position_T, *cache[:2])
        x_TD = self.convolution(x_TD, position_T, *cache[2:])
        return self.exit(self.second(x_TD), adapter)


def _compute_sinusoids(window: int, width: int) -> Tensor:
    frequencies = torch.exp(torch.arange(width // 2) * -math.log(10_000) / (width // 2 - 1))
    phases = torch.arange(window)[:, None] * frequencies
    return torch.cat([phases.sin(), phases.cos()], dim=1)


def _compute_weighted_sum(terms: list[Tensor], weights: Tensor) -> Tensor:
    total = terms[0] * weights[0]
    for term, weight in zip(terms[1:], weights[1:], strict=True):
        total = torch.addcmul(total, term, weight)
    return total
