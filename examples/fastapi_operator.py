"""A controller inside a FastAPI program. Every replica answers from its cache, and one reconciles.

    pip install fastapi uvicorn kubernetes
    uvicorn --app-dir examples fastapi_operator:app

It notes the size of each ConfigMap with the label `measured`. The objects are the pydantic models
of the official Kubernetes client.
"""

import asyncio
import contextlib

import fastapi
from kubernetes.client import V1ConfigMap

import tenure

SIZE = "example.com/size"

manager = tenure.Manager("measurer")
measured = manager.cache("configmaps", labels="measured", type=V1ConfigMap)


@manager.controller(measured)
async def measure(config: V1ConfigMap, ctx: tenure.Context) -> None:
    size = sum(map(len, (config.data or {}).values()))
    await ctx.kube.patch(config, {"metadata": {"annotations": {SIZE: str(size)}}})


@contextlib.asynccontextmanager
async def lifespan(app):
    async with asyncio.TaskGroup() as group:
        running = group.create_task(manager.run())
        yield
        running.cancel()


app = fastapi.FastAPI(lifespan=lifespan)


@app.get("/sizes")
def sizes() -> dict[str, str | None]:
    try:
        configs = measured.list()
    except RuntimeError:
        raise fastapi.HTTPException(503, "the cache is still filling") from None
    return {tenure.key_of(each): (each.metadata.annotations or {}).get(SIZE) for each in configs}


@app.post("/measure/{namespace}/{name}")
def measure_again(namespace: str, name: str) -> dict[str, bool]:
    """Only the leader can queue an object."""
    return {"queued": manager.enqueue(f"{namespace}/{name}")}
