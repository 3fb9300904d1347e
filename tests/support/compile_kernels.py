"""Compile each kernel at the full tower's sizes, without a GPU, and print its shared memory."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from triveni.model.kernels import attention, ctc, subsampler

ARCHITECTURES = (80, 89, 90, 120)
ATTENTION_SIZES = {"H": 8, "C": 128, "W": 12, "TILE": attention.TILE_FRAMES}
KERNELS = [
    (attention.forward_kernel, "*bf16 *fp32 *i32 *bf16 i32 fp32", ATTENTION_SIZES),
    (attention.backward_kernel, "*bf16 *fp32 *i32 *bf16 *bf16 *bf16 i32 fp32", ATTENTION_SIZES),
    (
        subsampler.forward_kernel,
        "*fp32 *u8 *i32 *fp32 *fp32 *bf16 *fp32 *bf16 i32 fp32",
        {"HIDDEN": 128, "OUT": 32, "FRAMES": subsampler.FRAMES_PER_PROGRAM},
    ),
    (ctc.loss_kernel, "*fp32 *i64 *i64 *fp32 *i32 *fp32", {"J": 128}),
]


def compile_kernel(kernel, argument_types, constants, architecture):
    """Compile `kernel` for `sm_<architecture>`, assuming 16-byte-aligned pointers."""
    argument_types = [*argument_types.split(), *["constexpr"] * len(constants)]
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, dtype in enumerate(argument_types) if "*" in dtype
    }
    source = ASTSource(
        kernel, dict(zip(kernel.arg_names, argument_types, strict=True)), constants, aligned
    )
    return triton.compile(source, target=GPUTarget("cuda", architecture, 32))


if __name__ == "__main__":
    for architecture in ARCHITECTURES:
        for specification in KERNELS:
            compiled = compile_kernel(*specification, architecture)
            print(f"sm_{architecture}", compiled.name, compiled.metadata.shared)
