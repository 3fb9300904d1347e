"""The trainable modules of a variant, and how they connect to the tower.

Axes: T frames, D model width.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from triveni.model.heads.adapters import Adapter, PhoneticHead
from triveni.model.heads.layer_mix import LayerMix
from triveni.model.heads.lid import FrameLid, UtteranceLid
from triveni.model.heads.lora import LayerLora
from triveni.model.heads.outputs import FactoredOutput, FlatOutput
from triveni.model.heads.reader import Reader
from triveni.model.heads.regularizer import NO_REGULARIZER, Regularizer
from triveni.model.heads.transducer import Transducer
from triveni.model.settings import TOWER_DEPTH, ModelPart, ModelSettings
from triveni.model.tower.conformer import ConformerLayer
from triveni.model.tower.weights import TowerWeights
from triveni.pipeline.text.scripts import LATIN
from triveni.seeding import derive_seed

ADAPTED_LAYERS = range(7, TOWER_DEPTH + 1)
PHONETIC_LAYERS = (6, 9)
LID_LAYERS = (6, TOWER_DEPTH)
MIX_SLOPE = 0.5
"""The initial layer mix favors the top layers, where probes have the lowest error rate."""

LayerStates = Mapping[int, Tensor]
"""Hidden states by the 1-based index of their layer. State 0 is the first layer's input."""


class HeadOutputs(NamedTuple):
    """Frame-wise outputs. All are causal: no row depends on a later frame."""

    hidden_TD: Tensor
    """The input of `Heads.apply_reader`."""
    phone_log_probs: list[Tensor]
    frame_lid: Tensor | None
    lid_features: Tensor | None


class Heads(nn.Module):
    """All trainable parameters, which are what a checkpoint or a package stores."""

    def __init__(
        self,
        settings: ModelSettings,
        tower_weights: TowerWeights,
        script_sizes: Mapping[str, int],
        language_count: int,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.settings, self.language_count = settings, language_count
        parts, width = settings.parts, tower_weights.config.hidden_size
        adapted = ADAPTED_LAYERS if ModelPart.ADAPTERS in parts else ()
        unfrozen = range(TOWER_DEPTH - settings.unfrozen_layers + 1, TOWER_DEPTH + 1)
        has_lora = ModelPart.LORA in parts
        lora_layers = range(settings.lora.first_layer, TOWER_DEPTH + 1) if has_lora else ()
        self.frozen_depth = min([TOWER_DEPTH + 1, *adapted, *unfrozen, *lora_layers]) - 1
        """The highest layer that receives no gradient."""
        encoder_width = settings.reader.width if ModelPart.READER in parts else width
        self.encoder_output_width = encoder_width
        self.mix = self.reader = self.native = self.transducer = None
        self.utterance_lid = self.frame_lid = None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, "heads"))
            rank = settings.adapter_rank
            self.adapters = nn.ModuleDict({str(layer): Adapter(width, rank) for layer in adapted})
            phonetic = PHONETIC_LAYERS if ModelPart.PHONETIC in parts else ()
            self.phonetic = nn.ModuleDict({str(layer): PhoneticHead(width) for layer in phonetic})
            self.unfrozen = nn.ModuleDict()
            for layer in unfrozen:
                layer_weights = tower_weights.select_prefix(f"layers.{layer - 1}")
                self.unfrozen[str(layer)] = ConformerLayer.create_trainable_copy(layer_weights)
            output_class = FactoredOutput if ModelPart.FACTORED in parts else FlatOutput
            self.output = output_class(encoder_width, script_sizes, settings.output_width)
            if ModelPart.LID in parts:
                self.utterance_lid = UtteranceLid(width, settings.lid_width, language_count)
                self.frame_lid = FrameLid(width, settings.lid_width, language_count)
            if ModelPart.READER in parts:
                self.mix = LayerMix(TOWER_DEPTH + 1, MIX_SLOPE)
                self.reader = Reader(width, settings.reader, is_streaming=ModelPart.LIVE in parts)
            if ModelPart.NATIVE in parts:
                native_sizes = {name: size for name, size in script_sizes.items() if name != LATIN}
                self.native = output_class(encoder_width, native_sizes, settings.output_width)
            if ModelPart.TRANSDUCER in parts:
                self.transducer = Transducer(encoder_width, settings.transducer_width, script_sizes)
            self.lora = nn.ModuleDict(
                {str(layer): LayerLora(width, settings.lora.rank) for layer in lora_layers}
            )

    def needs_state(self, layer: int) -> bool:
        """Return whether `forward` reads the state of frozen layer `layer`."""
        return self.mix is not None or layer in (self.frozen_depth, *LID_LAYERS)

    def forward(
        self,
        frozen_states: LayerStates,
        run_layer: Callable[[int, Tensor, nn.Module | None], Tensor],
        regularizer: Regularizer = NO_REGULARIZER,
    ) -> HeadOutputs:
        """Run the tower from `frozen_depth` upwards, and the frame-wise heads.

        Args:
            frozen_states: The output of the frozen layers.
            run_layer: Runs one tower layer, given its index, its input and its adapter or None.
            regularizer: Masks the last frozen state. With a layer mix it masks the mix instead,
                because the other layers would leak what a mask on one layer hides.
        """

        def mask(x_TD: Tensor) -> Tensor:
            return regularizer.apply_dropout(regularizer.mask_states(x_TD))

        states, phones, adapters = dict(frozen_states), [], dict(self.adapters.items())
        x_TD = states[self.frozen_depth]
        if not self.mix:
            x_TD = mask(x_TD)
        for layer in range(self.frozen_depth, TOWER_DEPTH + 1):
            if layer > self.frozen_depth and not regularizer.should_skip_layer():
                x_TD = run_layer(layer, x_TD, adapters.get(str(layer)))
            states[layer] = x_TD
            if str(layer) in self.phonetic:
                x_TD, log_probs = self.phonetic[str(layer)](x_TD)
                phones.append(log_probs)
        if self.mix:
            x_TD = mask(self.mix([states[layer] for layer in range(TOWER_DEPTH + 1)]))
        if not (self.frame_lid and self.utterance_lid):
            return HeadOutputs(x_TD, phones, None, None)
        lid_states = [states[layer] for layer in LID_LAYERS]
        return HeadOutputs(x_TD, phones, self.frame_lid(lid_states), self.utterance_lid(lid_states))

    def apply_reader(
        self, hidden_TD: Tensor, spans: Sequence[slice], regularizer: Regularizer = NO_REGULARIZER
    ) -> Tensor:
        """Return the input of the outputs and the transducer. This is the only non-causal step."""
        return self.reader(hidden_TD, spans, regularizer) if self.reader else hidden_TD

    def list_lora_layers(self) -> list[tuple[int, LayerLora]]:
        """Return each tower layer (1-based) that has LoRA, with its updates."""
        return [(int(layer), cast(LayerLora, lora)) for layer, lora in self.lora.items()]

    def list_frame_heads(self) -> list[nn.Module]:
        """Return the small heads that `forward` runs on every frame."""
        return [*self.phonetic.values(), *filter(None, (self.frame_lid, self.utterance_lid))]

    def list_compilable_modules(self) -> list[nn.Module]:
        """Return the submodules that `torch.compile` speeds up on every device."""
        modules: list[nn.Module] = [m for m in self.modules() if isinstance(m, LayerMix)]
        modules += [m.log_normalizer for m in self.modules() if isinstance(m, FlatOutput)]
        return modules + (self.reader.list_compilable_modules() if self.reader else [])
