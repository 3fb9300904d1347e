"""The read-only endpoints: `/v1/models`, `/health` and `/metrics`."""

import prometheus_client
from fastapi import APIRouter
from starlette.responses import Response

from triveni.jobs.serving.context import Context
from triveni.jobs.serving.responses import Record

HEALTH_PATH = "/health"
MODEL_ID = "triveni"

router = APIRouter()


@router.get("/v1/models")
async def list_models(context: Context) -> Record:
    return {"object": "list", "data": [await get_model(MODEL_ID, context)]}


@router.get("/v1/models/{model_id:path}")
async def get_model(model_id: str, context: Context) -> Record:
    """Every id is an alias of the one model. `languages` is an addition to OpenAI's fields."""
    languages = context.recogniser.language_table.items()
    return {
        "id": model_id,
        "object": "model",
        "created": int(context.start_time),
        "owned_by": "triveni",
        "languages": [{"code": code, "name": each.name or code} for code, each in languages],
    }


@router.get(HEALTH_PATH)
async def get_health() -> Record:
    return {"status": "ok"}


@router.get("/metrics")
async def get_metrics(context: Context) -> Response:
    content = prometheus_client.generate_latest(context.metrics.registry)
    return Response(content, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)
