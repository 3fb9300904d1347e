"""`triveni serve`: its options. `jobs.serving` implements it."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from triveni.errors import InputError
from triveni.jobs.cli import decoding_options as shared
from triveni.jobs.cli.options import (
    DeviceOption,
    PrecisionOption,
    TowerOption,
    parse_compute_options,
)
from triveni.jobs.serving.settings import API_KEY_VARIABLE, AccessPolicy, Limits, read_api_key
from triveni.memory import suspend_gc_for_imports

app = typer.Typer()

_EXTRA_MODULES = ("fastapi", "python_multipart", "uvicorn", "websockets")

_access_option = partial(typer.Option, rich_help_panel="Access")
_limit_option = partial(typer.Option, rich_help_panel="Limits")


@app.command("serve")
def serve_model(
    model: shared.ModelOption,
    tower: TowerOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    host: Annotated[
        str, _access_option(help="The IP address to listen on. Any but loopback needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, _access_option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    api_key_file: Annotated[
        Path | None,
        _access_option(help=f"A file with the API key. Default: the value of {API_KEY_VARIABLE}."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, _access_option(help="A DNS name of this server. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, _access_option(help="An origin whose pages may call it. Repeatable.")
    ] = None,
    max_upload_mb: Annotated[
        float, _limit_option(help="The size of a request.")
    ] = Limits.max_upload_mb,
    max_audio_seconds: Annotated[
        float, _limit_option(help="The duration of an upload's audio.")
    ] = Limits.max_audio_seconds,
    max_stream_seconds: Annotated[
        float, _limit_option(help="The duration of a stream.")
    ] = Limits.max_stream_seconds,
    max_requests: Annotated[
        int, _limit_option(help="Uploads being received, queued or transcribed.")
    ] = Limits.max_requests,
    max_long_requests: Annotated[
        int, _limit_option(help="Those among them that need several forward passes.")
    ] = Limits.max_long_requests,
    max_streams: Annotated[int, _limit_option(help="Open streams.")] = Limits.max_streams,
    idle_timeout: Annotated[
        float, _limit_option(help="Seconds without data from an upload or a stream.")
    ] = Limits.idle_timeout,
    upload_timeout: Annotated[
        float, _limit_option(help="Seconds to receive a whole upload.")
    ] = Limits.upload_timeout,
    mode: shared.ModeOption = None,
    digits: shared.DigitsOption = False,
    normalize: shared.NormalizeOption = False,
    language: shared.LanguageOption = None,
    script_rules: shared.ScriptRulesOption = True,
    prefer_script: shared.PreferScriptOption = None,
    decode: shared.DecodeOption = None,
    hotwords: shared.HotwordsOption = None,
    lm: shared.LmOption = None,
    unigrams: shared.UnigramsOption = None,
    beam: shared.BeamOption = None,
    alpha: shared.AlphaOption = None,
    beta: shared.BetaOption = None,
) -> None:
    """Serve a model over OpenAI's transcription API and a WebSocket, with a web page."""
    if missing := [name for name in _EXTRA_MODULES if not find_spec(name)]:
        raise InputError(f"serve needs {', '.join(missing)}. Run: pip install 'triveni[serve]'")
    limits = Limits(
        max_upload_mb=max_upload_mb,
        max_audio_seconds=max_audio_seconds,
        max_stream_seconds=max_stream_seconds,
        max_requests=max_requests,
        max_long_requests=max_long_requests,
        max_streams=max_streams,
        idle_timeout=idle_timeout,
        upload_timeout=upload_timeout,
    )
    policy = AccessPolicy(
        api_key=read_api_key(api_key_file),
        allowed_hosts=tuple(allow_host or ()),
        allowed_origins=tuple(allow_origin or ()),
    )
    decoding = shared.parse_decoding_options(
        mode=mode,
        digits=digits,
        normalize=normalize,
        language=language,
        script_rules=script_rules,
        prefer_script=prefer_script,
        decode=decode,
        hotwords=hotwords,
        lm=lm,
        unigrams=unigrams,
        beam=beam,
        alpha=alpha,
        beta=beta,
    )
    compute = parse_compute_options(device, precision)
    with suspend_gc_for_imports():
        from triveni import Recogniser
        from triveni.jobs.serving.server import run_server

    load = partial(Recogniser.load, model, decoding=decoding, compute=compute, tower=tower)
    run_server(load, host, port, limits, policy)
