"""Recipe settings for the model, training and compute. Importing this does not load torch."""

from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter

from triveni.errors import format_suggestion, validate_bounds

DEFAULT_TOWER = "google/embeddinggemma-2"
DEFAULT_REVISION = "f9972ac22e696a105c482202646979e33e4b5a1e"
PRECISIONS = ("float8", "int8", "bfloat16", "float32")
KERNELS = ("attention", "subsampler", "ctc", "float8")
"""The CUDA kernels. Each has a fallback: PyTorch code, or bfloat16 for `float8`."""
MAX_WIDTH = 8192
TOWER_DEPTH = 12
"""The number of Conformer layers in the tower."""


@dataclass(frozen=True, kw_only=True)
class TowerSource:
    """The location of the pretrained audio encoder."""

    name: str = DEFAULT_TOWER
    """A Hub model id, a local directory, `random:tiny` or `random:full`."""
    revision: str = ""
    """The Hub revision. Defaults to a pinned commit for the default tower, otherwise to `main`."""

    def __post_init__(self) -> None:
        if self.name and not self.revision:
            # A random tower uses the default tower's tokenizer.
            is_pinned = self.name == DEFAULT_TOWER or self.is_random
            object.__setattr__(self, "revision", DEFAULT_REVISION if is_pinned else "main")

    @property
    def is_random(self) -> bool:
        """Whether the weights are generated from a seed."""
        return self.name.startswith("random:")


class ModelPart(StrEnum):
    """A component that a variant adds to the baseline, a linear output on the last layer."""

    ADAPTERS = "adapters"
    """Bottleneck adapters in layers 7 to 12."""
    PHONETIC = "phonetic"
    """Self-conditioned phonetic CTC heads after layers 6 and 9."""
    FACTORED = "factored"
    """An output that predicts the script, and then the piece within the script."""
    LID = "lid"
    """Utterance-level and frame-level language identification."""
    READER = "reader"
    """A bidirectional Transformer on a learned mix of the tower's layers."""
    LIVE = "live"
    """Bounds the reader's lookahead, for streaming."""
    NATIVE = "native"
    """A second output, which transcribes English words in the language's native script."""
    CR = "cr"
    """Consistency regularization (CR-CTC) between two differently masked views."""
    TRANSDUCER = "transducer"
    """An RNN-T head beside the CTC output."""
    LORA = "lora"
    """Low-rank updates of the tower's linear layers, whose own weights stay frozen."""


VARIANT_PRESETS = {
    "v1": (),
    "v2": (ModelPart.ADAPTERS,),
    "v3": (ModelPart.ADAPTERS, ModelPart.PHONETIC),
    "v4": (ModelPart.ADAPTERS, ModelPart.PHONETIC, ModelPart.FACTORED),
    "reader": (ModelPart.READER, ModelPart.FACTORED, ModelPart.LID),
    "dual": (ModelPart.READER, ModelPart.NATIVE),
}
_PREREQUISITES = {ModelPart.PHONETIC: ModelPart.ADAPTERS, ModelPart.LIVE: ModelPart.READER}
_SHAPE_KEYS = {
    ModelPart.ADAPTERS: ["adapter_rank"],
    ModelPart.LID: ["lid_width"],
    ModelPart.LORA: ["lora.rank", "lora.first_layer"],
    ModelPart.READER: ["reader.width", "reader.blocks", "reader.heads", "reader.kernel"],
    ModelPart.TRANSDUCER: ["transducer_width"],
}


@dataclass(frozen=True, kw_only=True)
class ReaderSettings:
    """The size and attention context of the reader. One frame is 40 ms."""

    width: int = 768
    """The hidden size. `width / heads` must be a multiple of 8, up to 256."""
    blocks: int = 6
    """The number of Transformer blocks."""
    heads: int = 12
    """The number of attention heads."""
    kernel: int = 15
    """The kernel size of the depthwise input convolution, in frames."""
    lookahead_frames: int = 12
    """With `live`: the total right context, in frames, of the convolution and attention."""
    history_frames: int = 24
    """With `live`: the left attention context of each block, in frames."""
    longest_frames: int = 750
    """Without `live`: the maximum input length, in frames. Longer audio is split at pauses."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=1, at_most=MAX_WIDTH, field_names="width history_frames")
        validate_bounds(self, at_least=1, at_most=128, field_names="blocks heads kernel")
        validate_bounds(self, at_least=0, at_most=MAX_WIDTH, field_names="lookahead_frames")
        validate_bounds(self, at_least=50, at_most=MAX_WIDTH, field_names="longest_frames")
        if self.width % (8 * self.heads) or self.width > 256 * self.heads:
            raise ValueError(
                f"width / heads must be a multiple of 8, up to 256, not {self.width} / {self.heads}"
            )


@dataclass(frozen=True, kw_only=True)
class LoraSettings:
    """The size and extent of LoRA."""

    rank: int = 32
    """The rank of each linear layer's update."""
    first_layer: int = 1
    """The lowest adapted tower layer, from 1 to 12. Lower layers need no backward pass."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=1, at_most=MAX_WIDTH, field_names="rank")
        validate_bounds(self, at_least=1, at_most=TOWER_DEPTH, field_names="first_layer")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The model architecture."""

    tower: TowerSource = field(default_factory=TowerSource)
    """The pretrained audio encoder."""
    variant: str = "v4+lid"
    """A preset (`v1` to `v4`, `reader` or `dual`) and any additional parts, joined by `+`."""
    adapter_rank: int = 128
    """The bottleneck size of each adapter."""
    lid_width: int = 256
    """The hidden size of the language identification heads."""
    reader: ReaderSettings = field(default_factory=ReaderSettings)
    """The reader's dimensions, if the variant has the part `reader`."""
    lora: LoraSettings = field(default_factory=LoraSettings)
    """LoRA's dimensions, if the variant has the part `lora`."""
    unfrozen_layers: int = 0
    """The number of top tower layers that are fine-tuned."""
    output_width: int | None = None
    """The size of an optional bottleneck before each output, which speeds up a large vocabulary."""
    transducer_width: int = 256
    """The hidden size of the transducer's predictor and joiner."""

    def __post_init__(self) -> None:
        widths = "adapter_rank lid_width output_width transducer_width"
        validate_bounds(self, at_least=1, at_most=MAX_WIDTH, field_names=widths)
        validate_bounds(self, at_least=0, at_most=TOWER_DEPTH, field_names="unfrozen_layers")
        parts = self.parts
        for part, other in _PREREQUISITES.items():
            if part in parts and other not in parts:
                raise ValueError(f"the part '{part}' needs '{other}'; add +{other} to the variant")

    @property
    def parts(self) -> frozenset[ModelPart]:
        """The parts that `variant` selects."""
        preset, *extra_parts = self.variant.split("+")
        if preset not in VARIANT_PRESETS:
            suggestion = format_suggestion(preset, VARIANT_PRESETS)
            raise ValueError(f"unknown variant {preset!r}. {suggestion}")
        known = [part.value for part in ModelPart]
        for name in extra_parts:
            if name not in known:
                raise ValueError(f"unknown variant part {name!r}. {format_suggestion(name, known)}")
        return frozenset([*VARIANT_PRESETS[preset], *map(ModelPart, extra_parts)])


def find_warm_start_overrides(settings: ModelSettings, parent: ModelSettings) -> dict[str, object]:
    """Return the overrides that `settings` needs to load every weight of `parent`.

    `settings` may add parts, except those that change the shapes of the parent's weights.
    """
    removed = parent.parts - settings.parts - {ModelPart.CR, ModelPart.LIVE}
    reshaped = (settings.parts - parent.parts) & {ModelPart.READER, ModelPart.FACTORED}
    keys = ["variant"] if removed or reshaped else []
    keys += ["unfrozen_layers"] if settings.unfrozen_layers < parent.unfrozen_layers else []
    part_keys = [key for part in sorted(parent.parts) for key in _SHAPE_KEYS.get(part, ())]
    shape_keys = ["output_width", *part_keys]
    keys += [key for key in shape_keys if attrgetter(key)(settings) != attrgetter(key)(parent)]
    values = {key: attrgetter(key)(parent) for key in keys}
    return {key: "null" if value is None else value for key, value in values.items()}


@dataclass(frozen=True, kw_only=True)
class LossWeights:
    """The weight of each loss term. A term is ignored if the variant does not have its part."""

    ctc: float = 0.85
    """The CTC loss of the main output."""
    phonetic: float = 0.15
    """The mean CTC loss of the phonetic heads."""
    utterance_lid: float = 0.1
    """The utterance-level language identification loss."""
    frame_lid: float = 0.2
    """The frame-level language identification loss."""
    native: float = 0.85
    """The CTC loss of the native-script output."""
    consistency: float = 0.2
    """The symmetric KL divergence between the two views of CR-CTC."""
    transducer: float = 0.85
    """The RNN-T loss."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=0, field_names=" ".join(vars(self)))


@dataclass(frozen=True, kw_only=True)
class MaskingSettings:
    """SpecAugment-style masking of hidden states during training."""

    time_masks_per_100_frames: float = 2
    """The number of time masks per 100 frames (4 s) of an utterance."""
    time_width: int = 10
    """The maximum width of a time mask, in frames."""
    feature_masks: int = 2
    """The number of feature masks per utterance."""
    feature_width: int = 64
    """The maximum width of a feature mask, in channels."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=0, field_names=" ".join(vars(self)))


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """Optimization settings. Exactly one of `steps`, `hours` and `epochs` sets the run's length."""

    steps: int | None = None
    """The length of the run, in optimizer steps."""
    hours: float | None = None
    """The length of the run, in hours of training audio."""
    epochs: float | None = None
    """The length of the run, in passes over the training data."""
    packs_per_step: int = 1
    """The global batch size, in packs, summed over all trainers."""
    lr: float = 6e-4
    """The peak learning rate of the adapters and the phonetic feedback."""
    head_lr_factor: float = 1.0
    """The multiplier of `lr` for the outputs and the other heads."""
    reader_lr_factor: float = 1.0
    """The multiplier of `lr` for the reader."""
    lora_lr_factor: float = 0.5
    """The multiplier of `lr` for LoRA."""
    tower_lr_factor: float = 0.05
    """The multiplier of `lr` for the unfrozen tower layers."""
    final_lr_factor: float = 0.05
    """The learning rate at the end of the cosine decay, as a fraction of the peak."""
    warmup_steps: int = 300
    """The length of the linear warmup, in steps. It is capped at half of the run."""
    weight_decay: float = 0.001
    """AdamW's weight decay."""
    clip_norm: float = 1.0
    """The maximum global L2 norm of the gradient."""
    max_skipped_in_a_row: int = 20
    """The number of consecutive steps with a non-finite gradient that stops the run."""
    loss: LossWeights = field(default_factory=LossWeights)
    """The weights of the loss terms."""
    masking: MaskingSettings = field(default_factory=MaskingSettings)
    """Time and feature masking."""
    dropout: float = 0.0
    """The dropout probability of the masked states and of each reader block's update."""
    layer_drop: float = 0.0
    """The probability that a step skips each reader block and each adapted tower layer."""
    average_fraction: float = 0.0
    """Dev scoring and export use a moving average of the weights, over about this fraction of the
    steps so far. 0 selects the latest weights.
    """

    def __post_init__(self) -> None:
        if [self.steps, self.hours, self.epochs].count(None) != 2:
            raise ValueError("set exactly one of steps, hours and epochs")
        validate_bounds(self, above=0, field_names="steps hours epochs lr clip_norm")
        lr_factors = "head_lr_factor reader_lr_factor lora_lr_factor tower_lr_factor"
        validate_bounds(self, above=0, field_names=lr_factors)
        validate_bounds(self, at_least=1, at_most=100_000, field_names="packs_per_step")
        validate_bounds(self, at_least=1, field_names="max_skipped_in_a_row")
        validate_bounds(self, at_least=0, field_names="final_lr_factor warmup_steps weight_decay")
        validate_bounds(self, at_least=0, at_most=0.9, field_names="dropout layer_drop")
        validate_bounds(self, at_least=0, at_most=1, field_names="average_fraction")


@dataclass(frozen=True, kw_only=True)
class Compute:
    """The device and numeric settings. Each unset field is chosen from the hardware."""

    device: str | None = None
    """`cpu`, `cuda` or `mps`. Defaults to the first available of `cuda`, `mps` and `cpu`."""
    precision: str | None = None
    """The precision of the tower's matmuls: `float8`, `int8`, `bfloat16` or `float32`."""
    compile: bool | None = None
    """Whether to use `torch.compile`. Defaults to true on a CPU or CUDA GPU with a compiler."""
    cuda_graphs: bool = False
    """Whether to replay each compiled block as a CUDA graph."""
    threads: int | None = None
    """The number of torch CPU threads of each trainer."""
    micro_batch_packs: int | None = None
    """Packs per forward pass. Defaults to what fits in memory on CUDA, otherwise to 1."""
    disabled_kernels: tuple[str, ...] | None = None
    """CUDA kernels to replace by their fallbacks: `attention`, `subsampler`, `ctc` or `float8`."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=1, field_names="threads micro_batch_packs")
        if self.device not in (None, "cpu", "cuda", "mps"):
            raise ValueError(f"device must be cpu, cuda or mps, not {self.device!r}")
        for name in self.disabled_kernels or ():
            if name not in KERNELS:
                raise ValueError(f"unknown kernel {name!r}. {format_suggestion(name, KERNELS)}")
        if self.precision in ("float16", "fp16", "half"):
            raise ValueError("float16 overflows in this tower; use bfloat16 or float32")
        if self.precision not in (None, *PRECISIONS):
            suggestion = format_suggestion(self.precision or "", PRECISIONS)
            raise ValueError(f"unknown precision {self.precision!r}. {suggestion}")
