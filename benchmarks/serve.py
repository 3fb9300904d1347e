"""`triveni serve` under load, as a separate process on loopback.

throughput  Concurrent clients with 5 s clips against batch `transcribe`, and then the number of
            live streams that the server holds in real time.
overload    More clients than slots, with disconnects and malformed uploads. Each transcript is
            compared with that of its clip alone, and memory is sampled over time.

The clients run on the server's cores. `--model beeps` uses the tests' tiny model and its audio.
"""

import argparse
import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks.corpus import make_clips
from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from benchmarks.serve_clients import OVERLOAD_OPTIONS, Clip, OverloadClient, Server, start_server
from triveni.pipeline.audio import decode_audio, encode_flac
from triveni.pipeline.batch import SAMPLE_RATE, Samples

CLIP_SECONDS = 5
LONG_CLIP_SECONDS = 45
WARMUP_REQUESTS = 8
BEEP_MODEL = "beeps"
PROMPT = "Triveni, Malayalam"


def load_clips(arguments: argparse.Namespace) -> list[Samples]:
    """Return `--clips` different clips of exactly `CLIP_SECONDS`."""
    if arguments.model == BEEP_MODEL:
        from tests.support.beep_model import synthesize_beeps

        starts = (range(5, 120, 10)[: 1 + index % 12] for index in range(arguments.clips))
        return [synthesize_beeps(start_frames, 25 * CLIP_SECONDS) for start_frames in starts]
    if arguments.shard:
        rows = next(
            pq.ParquetFile(arguments.shard).iter_batches(100, columns=["audio"])
        ).to_pylist()
    else:
        rows = make_clips()
    speech = np.concatenate([decode_audio(row["audio"]["bytes"]) for row in rows])
    return list(np.resize(speech, (arguments.clips, CLIP_SECONDS * SAMPLE_RATE)))


def measure_batch(model: str, files: Sequence[bytes]) -> BenchmarkResult:
    from triveni import Recogniser

    recogniser = Recogniser.load(model)
    recogniser.transcribe(files[:WARMUP_REQUESTS])
    recogniser.transcribe(files[:1])  # int8 weights are repacked on their second use.
    start = time.perf_counter()
    recogniser.transcribe(files)
    return {"times_real_time": CLIP_SECONDS * len(files) / (time.perf_counter() - start)}


async def measure_uploads(
    server: Server, files: Sequence[bytes], client_count: int
) -> BenchmarkResult:
    """Each client sends its next request as soon as it has a response."""
    remaining_files, latencies_s = iter(files), []

    async def run_client() -> None:
        for file in remaining_files:
            request_start = time.perf_counter()
            (await server.upload_file(file)).raise_for_status()
            latencies_s.append(time.perf_counter() - request_start)

    start = time.perf_counter()
    await asyncio.gather(*(run_client() for _ in range(client_count)))
    p50_s, p95_s = np.percentile(latencies_s, [50, 95])
    speed = CLIP_SECONDS * len(files) / (time.perf_counter() - start)
    return {"clients": client_count, "times_real_time": speed, "p50_s": p50_s, "p95_s": p95_s}


async def find_stream_capacity(
    server: Server, clips: Sequence[Samples], arguments: argparse.Namespace
) -> BenchmarkResult:
    """Double the stream count until a stream lags by more than `--max-lag`, and then bisect."""
    held_count, failed_count, stream_count = 0, None, arguments.streams
    sample_count = round(arguments.stream_seconds * SAMPLE_RATE)
    for _ in range(arguments.trials):
        recordings = itertools.islice(itertools.cycle(clips), stream_count)
        results = await asyncio.gather(
            *(server.stream_audio(np.resize(clip, sample_count), speed=1) for clip in recordings)
        )
        lag_s = max(result.final_lag_s for result in results)
        print_result(arguments, {"streams": stream_count, "max_final_lag_s": lag_s})
        if lag_s <= arguments.max_lag:
            held_count = stream_count
        else:
            failed_count = stream_count
        stream_count = (held_count + failed_count) // 2 if failed_count else 2 * held_count
        if stream_count == held_count:
            break
    return {"streams_in_real_time": held_count, "fewest_streams_that_lagged": failed_count}


async def run_throughput(model: str, clips: list[Samples], arguments: argparse.Namespace) -> None:
    files = list(itertools.islice(itertools.cycle(map(encode_flac, clips)), arguments.requests))
    batch = run_in_subprocess(measure_batch, model, files)
    print_result(arguments, {"side": "transcribe", **batch})
    async with start_server(model, "--max-streams=1000") as server:
        await measure_uploads(server, files[:WARMUP_REQUESTS], arguments.clients)
        served = await measure_uploads(server, files, arguments.clients)
        percent = 100 * served["times_real_time"] / batch["times_real_time"]
        print_result(arguments, {"side": "serve", **served, "percent_of_transcribe": percent})
        print_result(arguments, await find_stream_capacity(server, clips, arguments))


def transcribe_separately(model: str, clips: Sequence[Samples]) -> BenchmarkResult:
    """Return each clip with its expected texts."""
    from triveni import Decoding, Recogniser
    from triveni.model.decoding.settings import split_hotwords

    recogniser = Recogniser.load(model)
    decodings = [Decoding(), Decoding(hotwords=split_hotwords(PROMPT))]
    results = []
    for samples in clips:
        [plain], [prompted] = recogniser.transcribe_with_decodings([samples], decodings)
        is_short = len(samples) <= CLIP_SECONDS * SAMPLE_RATE
        live_text = " ".join(w.text for w in recogniser.follow([samples])) if is_short else None
        results.append(Clip(samples, encode_flac(samples), plain.text, prompted.text, live_text))
    return {"clips": results}


async def sample_memory(server: Server, arguments: argparse.Namespace) -> list[float]:
    """Print the server's resource use `--samples` times, and return its resident megabytes."""
    process, resident_mb = psutil.Process(server.process.pid), []
    for index in range(1, arguments.samples + 1):
        await asyncio.sleep(60 * arguments.minutes / arguments.samples)
        resident_mb.append(process.memory_info().rss / 1e6)
        usage = {"threads": process.num_threads(), "open_files": process.num_fds()}
        minute = index * arguments.minutes / arguments.samples
        print_result(arguments, {"minute": minute, "resident_mb": resident_mb[-1], **usage})
    return resident_mb


async def run_overload(model: str, clips: list[Samples], arguments: argparse.Namespace) -> None:
    long_clip = np.resize(np.concatenate(clips), LONG_CLIP_SECONDS * SAMPLE_RATE)
    *expected, long = run_in_subprocess(transcribe_separately, model, [*clips, long_clip])["clips"]
    async with start_server(model, *OVERLOAD_OPTIONS) as server:
        client = OverloadClient(server, expected, long, PROMPT)
        tasks = [asyncio.create_task(client.run_scenarios()) for _ in range(arguments.clients)]
        resident_mb = await sample_memory(server, arguments)
        client.is_stopping = True
        await asyncio.gather(*tasks)
        leaked_slot_count = await server.count_leaked_slots()
    for (scenario, outcome), count in sorted(client.outcome_counts.items()):
        print_result(arguments, {"scenario": scenario, "outcome": outcome, "count": count})
    *_, third_quarter, last_quarter = np.array_split(resident_mb, 4)
    failures = {
        "unexpected_outcomes": client.count_unexpected_outcomes(),
        "leaked_slots": leaked_slot_count,
        "tracebacks": server.log.count("Traceback"),
        "exit_status": server.process.returncode,
    }
    summary = {
        "distinct_texts": len({clip.text for clip in expected}),
        "peak_mb": max(resident_mb),
        "last_quarter_growth_mb": statistics.fmean(last_quarter) - statistics.fmean(third_quarter),
    }
    print_result(arguments, summary | failures)
    if any(failures.values()):
        sys.exit(f"The overload test failed. The server's log ends with:\n{server.log[-4000:]}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    common = make_parser(None)
    common.add_argument("--model", default="runs/demo", help="`make demo` trains this one")
    common.add_argument("--shard", type=Path, help="a Parquet file of speech. Default: espeak-ng")
    common.add_argument("--clips", type=int, default=12, help="the number of different clips")
    modes = parser.add_subparsers(required=True)

    throughput = modes.add_parser("throughput", parents=[common], add_help=False)
    throughput.set_defaults(run=run_throughput)
    throughput.add_argument("--clients", type=int, default=16)
    throughput.add_argument("--requests", type=int, default=160, help="from 240, batch compiles")
    throughput.add_argument("--streams", type=int, default=4, help="in the first trial")
    throughput.add_argument("--trials", type=int, default=6)
    throughput.add_argument("--stream-seconds", type=float, default=10, help="of each trial")
    throughput.add_argument("--max-lag", type=float, default=1, help="seconds, at a stream's end")

    overload = modes.add_parser("overload", parents=[common], add_help=False)
    overload.set_defaults(run=run_overload)
    overload.add_argument("--clients", type=int, default=32)
    overload.add_argument("--minutes", type=float, default=10)
    overload.add_argument("--samples", type=int, default=20, help="of memory, at least 4")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as directory:
        model = arguments.model
        if model == BEEP_MODEL:
            from tests.support.beep_model import save_beep_model

            model = str(save_beep_model(Path(directory)))
        asyncio.run(arguments.run(model, load_clips(arguments), arguments))


if __name__ == "__main__":
    main()
