"""Training step speed in unpadded frames per second, versus the stock Transformers tower.

Both use the same heads. `triveni.model.benchmark.step` describes the workload.
"""

from dataclasses import replace

from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from triveni.model.backend.device import choose_backend, has_bfloat16
from triveni.model.benchmark.step import BENCHMARK_MODELS, choose_step_frames, measure_step
from triveni.model.settings import Compute


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--model", choices=BENCHMARK_MODELS, default="full_warm", help="recipe name"
    )
    parser.add_argument("--device")
    parser.add_argument("--precision", nargs="*", default=[None], help="of Triveni's step")
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument("--frames", type=int, help="frames per step (default: by device)")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    backend = choose_backend(Compute(device=arguments.device, cuda_graphs=arguments.cuda_graphs))
    frame_count = arguments.frames or choose_step_frames(backend.device)

    def measure_implementation(implementation: str, precision: str) -> BenchmarkResult:
        workload = arguments.model, replace(backend, precision=precision), frame_count
        return run_in_subprocess(measure_step, implementation, *workload, arguments.repeats)

    stock_precisions = ["float32", "bfloat16"] if has_bfloat16(backend.device) else ["float32"]
    if backend.device == "cuda":  # On a GPU, float32 is much slower and runs out of memory.
        stock_precisions = stock_precisions[-1:]
    stock = [measure_implementation("stock", precision) for precision in stock_precisions]
    for result in stock:
        print_result(arguments, result)
    best = max(stock, key=lambda result: result["frames_per_second"])
    for precision in arguments.precision:
        measured = measure_implementation("triveni", precision or backend.precision)
        measured["times_stock"] = measured["frames_per_second"] / best["frames_per_second"]
        measured["memory_of_stock"] = measured["kb_per_frame"] / best["kb_per_frame"]
        print_result(arguments, measured)


if __name__ == "__main__":
    main()
