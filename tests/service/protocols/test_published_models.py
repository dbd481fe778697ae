import json

import numpy as np
import pytest

import runtime
from service.client import Client
from tests.support.oracle import SHARED, assert_close
from tests.support.server import assert_refused

MANIFEST = SHARED / "cases/models/manifest.json"
CASES = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else []

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "case", [c for c in CASES if c["name"].startswith(("mlperf_", "mobilenet_"))], ids=lambda c: c["name"]
)
def test_a_published_model_gives_its_answer_over_http(server, case):
    name, file = case["name"], MANIFEST.with_name(f"{case['name']}.tflite")
    arrays = np.load(file.with_suffix(".npz"))
    with Client(str(server.base_url)) as client:
        client.upload(name, file)
        (binary,) = client.invoke(name, arrays["in/0/0"]).values()
    assert_close([binary], [arrays["out/0/0"]], lsb=case["lsb"], rtol=case["rtol"], atol=case["atol"])
    (text,) = server.outputs(name, arrays["in/0/0"]).values()
    assert np.array_equal(np.array(text, binary.dtype), binary)


@pytest.mark.parametrize("file", sorted(SHARED.glob("cases/unrunnable/*.tflite")), ids=lambda file: file.stem)
def test_a_model_that_litert_cannot_run_gets_its_report(server, file):
    report = server.post("/inspect", content=file.read_bytes()).json()
    assert report["runnable"] == runtime.report(runtime.load(file)).runnable
    if not report["runnable"]:
        response = server.put("/models/unrunnable", content=file.read_bytes())
        assert_refused(response, 422, "unsupported")
        assert response.json()["report"] == report
