"""The web server, for a process that runs nothing else."""

import gc

import uvicorn
from fastapi import FastAPI


def server_for(app: FastAPI) -> uvicorn.Server:
    # What was imported lives for ever, and looking through it would hold up a page that makes many objects.
    gc.freeze()
    # No access log: a URL may hold the token or a search.
    config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2)
    return uvicorn.Server(config)
