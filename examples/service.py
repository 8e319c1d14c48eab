"""A service that stores reports as named data and state as checkpoints, and collects as it runs.

    TARGET=s3://bucket/prefix uvicorn --factory examples.service:create_app_from_environment

It has no authentication: put it behind yours, and take the owner from there.
"""

import os
from contextlib import asynccontextmanager

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

import asyncret

HTTP_STATUS_BY_ERROR = {
    asyncret.NotFound: 404,
    asyncret.InvalidInput: 400,
    asyncret.RetentionRefused: 409,
    asyncret.StoreError: 503,
}


def create_app(target, **options):
    @asynccontextmanager
    async def lifespan(app):
        async with (
            asyncret.open(target, layout="native", max_age="7d", keep_last=3, **options) as store,
            store.data(lifetime="30d", history=5) as data,
            anyio.create_task_group() as group,
        ):
            app.state.store, app.state.data = store, data
            group.start_soon(store.collect_every("1h"))
            yield
            group.cancel_scope.cancel()

    app = FastAPI(lifespan=lifespan)
    for error_type, status in HTTP_STATUS_BY_ERROR.items():
        app.add_exception_handler(
            error_type, lambda _, error, status=status: JSONResponse({"error": str(error)}, status)
        )

    @app.put("/reports/{name}")
    async def put_report(name: str, owner: str, request: Request, if_version: int | None = None):
        item = await app.state.data.put(name, await request.body(), owner=owner, if_version=if_version)
        return {"version": item.version}

    @app.get("/reports/{name}")
    async def get_report(name: str, version: int | None = None, owner: str | None = None):
        content = await app.state.data.get(name, version, owner=owner)
        return Response(content, media_type="application/octet-stream")

    @app.put("/tasks/{task}/state")
    async def put_state(task: str, request: Request):
        async with app.state.store.checkpoint(task) as checkpoint:
            await checkpoint.put("state", request.stream())
        return {"sequence": checkpoint.committed.sequence}

    @app.get("/tasks/{task}/state")
    async def get_state(task: str):
        async with app.state.store.restore(task) as checkpoint:
            return Response(await checkpoint.get("state"), media_type="application/octet-stream")

    return app


def create_app_from_environment():
    return create_app(os.environ["TARGET"])
