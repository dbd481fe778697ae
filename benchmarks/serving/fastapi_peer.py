"""The app that people write for themselves: python fastapi_peer.py FOLDER PORT"""

import sys
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI
from litert_model import LiteRTModel
from pydantic import BaseModel

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})
models = {path.stem: LiteRTModel(path) for path in Path(sys.argv[1]).glob("*.tflite")}


class Body(BaseModel):
    inputs: list


class Answer(BaseModel):
    outputs: list


@app.post("/{name}")
async def invoke(name: str, body: Body) -> Answer:
    model = models[name]
    return Answer(outputs=model(np.asarray(body.inputs, model.input["dtype"])).tolist())


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False)
