"""Transcription speed from audio files to text, versus the stock tower at batch size 1.

Both use the same heads, by default on 5 s FLACs. Model loading is timed separately, and Triveni's
time includes any compilation. The stock baselines get 20 files, since their speed does not depend
on the file count.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from benchmarks.clips import add_clip_options, write_clip_files
from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from triveni.model.backend.device import has_bfloat16
from triveni.model.benchmark.stock import StockTower, extract_features
from triveni.model.inference.recogniser import Recogniser
from triveni.model.package.package import Package
from triveni.model.settings import Compute
from triveni.model.tower.weights import load_tower_weights
from triveni.pipeline import audio
from triveni.pipeline.batch import count_frames
from triveni.storage.store import Store

TranscribeFn = Callable[[Sequence[Path]], object]


class StockModel(nn.Module):
    """A package's heads on the stock Transformers tower. It returns each frame's best token ID."""

    def __init__(self, model: str, dtype: torch.dtype) -> None:
        super().__init__()
        recogniser = Recogniser.load(model, compute=Compute(device="cpu", precision="float32"))
        self.heads, self.vocabulary = recogniser.network.heads, recogniser.vocabulary
        tower_weights = load_tower_weights(Package.from_directory(Store(model)).settings.tower)
        self.tower = StockTower(tower_weights, dtype)
        self.parts = nn.ModuleList([self.tower.model, self.tower.layers])

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        states, _ = self.tower.run_frozen_layers(features, mask, self.heads.frozen_depth)
        hidden_TD = self.tower.run_adapted_layers(states, self.heads).hidden_TD
        top_TD = self.heads.apply_reader(hidden_TD, [slice(0, len(hidden_TD))])
        return self.heads.output(self.heads.output.project_features(top_TD)).argmax(-1)

    def transcribe_files(self, files: Sequence[Path], run_model: Callable[..., Any]) -> list[str]:
        """Decode each file greedily. `run_model` is this module or an exported equivalent."""
        paths = (run_model(*extract_features([audio.load_audio(file)])).tolist() for file in files)
        return [self.vocabulary.decode_ids(k for k, _ in itertools.groupby(path)) for path in paths]


def load_stock(model: str, dtype: torch.dtype) -> TranscribeFn:
    """Load the stock tower in `dtype`, with the heads under autocast for bfloat16."""
    stock = StockModel(model, dtype)
    autocast = torch.autocast("cpu", torch.bfloat16, dtype == torch.bfloat16)
    return lambda files: stock.transcribe_files(files, autocast(torch.inference_mode()(stock)))


def load_onnx(model: str, example: Path) -> TranscribeFn:
    """Export to ONNX Runtime with the static shapes of `example`, which is its best case."""
    import onnxruntime

    stock, onnx_path = StockModel(model, torch.float32).eval(), example.with_suffix(".onnx")
    inputs, names = extract_features([audio.load_audio(example)]), ["features", "mask"]
    # The code that builds the attention mask cannot be exported, so the mask becomes a constant.
    stock.tower.embed_features(*inputs)
    subsample = stock.tower.model.subsample_conv_projection
    with torch.no_grad(), mock.patch.object(stock.tower, "embed_features", subsample):
        torch.onnx.export(
            stock, inputs, onnx_path, input_names=names, optimize=False, verbose=False
        )
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(onnx_path, providers=["CPUExecutionProvider"])

    def run_session(*tensors: Tensor) -> Any:
        return session.run(None, {n: t.numpy() for n, t in zip(names, tensors, strict=True)})[0]

    return lambda files: stock.transcribe_files(files, run_session)


def measure_transcription(
    implementation: str, model: str, files: Sequence[Path]
) -> BenchmarkResult:
    """Time loading and transcription. `implementation` is triveni, onnx, float32 or bfloat16."""
    start = time.perf_counter()
    if implementation == "onnx":
        transcribe, files = load_onnx(model, files[0]), [files[0]] * len(files)
    elif implementation == "triveni":
        transcribe = Recogniser.load(model, compute=Compute(device="cpu")).transcribe
    else:
        transcribe = load_stock(model, getattr(torch, implementation))
    load_end = time.perf_counter()
    transcribe(files)
    seconds = time.perf_counter() - load_end
    frame_count = sum(count_frames(len(audio.load_audio(file))) for file in files)
    return {
        "path": implementation if implementation == "triveni" else f"stock {implementation}",
        "files": len(files),
        "load_seconds": load_end - start,
        "seconds": seconds,
        "frames_per_second": frame_count / seconds,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", default="runs/demo", help="`make demo` trains the default")
    parser.add_argument("--files", type=int, nargs="+", default=[1, 50, 500], help="file counts")
    parser.add_argument("--onnx", action="store_true", help="also export to ONNX Runtime")
    add_clip_options(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        file_count = max(arguments.files)
        files = write_clip_files(Path(directory), file_count, arguments.codec, arguments.seconds)
        speeds = {}
        baselines = ["float32", *["bfloat16"] * has_bfloat16("cpu"), *["onnx"] * arguments.onnx]
        for baseline in baselines:
            stock = run_in_subprocess(measure_transcription, baseline, arguments.model, files[:20])
            speeds[baseline] = stock["frames_per_second"]
            print_result(arguments, stock)
        for count in arguments.files:
            measured = run_in_subprocess(
                measure_transcription, "triveni", arguments.model, files[:count]
            )
            ratios = {f"times_{p}": measured["frames_per_second"] / s for p, s in speeds.items()}
            print_result(arguments, measured | ratios)


if __name__ == "__main__":
    main()
