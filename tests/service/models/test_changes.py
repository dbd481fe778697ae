import gzip
import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import served
from tests.support.models import Op, T, build
from tests.support.programs import eventually
from tests.support.server import assert_refused, put_file

TWICE, THRICE = served.scale(2), served.scale(3)


def factor(server, name, **fields):
    """What the model multiplies by, or None. Each call has a new connection, and so either worker."""
    response = server.post(
        "/invoke", json={"model": name, "inputs": [1, 1, 1], **fields}, headers={"connection": "close"}
    )
    return response.json()["outputs"]["y"][0][0] if response.is_success else None


def test_the_life_of_a_model(server):
    first = server.put("/models/life", content=TWICE)
    assert (first.status_code, first.json()["version"]) == (201, 1)
    assert first.json()["sha256"] == hashlib.sha256(TWICE).hexdigest()
    again = server.put("/models/life", content=gzip.compress(TWICE), headers={"content-encoding": "gzip"})
    assert (again.status_code, again.json()) == (200, first.json())
    assert server.post("/models", files={"file": ("C:\\models\\life.tflite", THRICE)}).status_code == 201
    assert {factor(server, "life") for _ in range(8)} == {3}
    assert factor(server, "life", version=1) == 2
    assert (server.store / "life/2/model.tflite").read_bytes() == THRICE
    listed = {model["name"]: model for model in server.get("/models").json()["models"]}
    assert (listed["life"]["version"], listed["life"]["versions"]) == (2, [1, 2])

    assert server.delete("/models/life?version=2").json() == {"name": "life", "deleted": [2]}
    assert {factor(server, "life") for _ in range(8)} == {2}
    assert server.delete("/models/life").is_success
    assert not (server.store / "life").exists()
    assert_refused(server.get("/models/life"), 404, "unknown_model")
    assert_refused(server.delete("/models/life"), 404, "unknown_model")
    assert server.post("/models", data={"name": "life"}, files={"file": TWICE}).json()["version"] == 3


def test_signatures_and_reports(server):
    signature = server.get("/models/assorted/signatures").json()["signatures"]["quantized"]
    (x,) = signature["inputs"]
    assert (x["name"], x["dtype"], x["shape"]) == ("x", "int8", [1, 3])
    assert (x["quantization"]["scale"], x["quantization"]["zero_point"]) == (0.5, 10)
    report = server.get("/models/assorted/ops").json()
    assert report["runnable"] and not report["signatures"]["broken"]["runnable"]
    assert {"Unheard": "unsupported", "MUL": "builtin"}.items() <= {
        op["name"]: op["status"] for op in report["ops"]
    }.items()


def test_inspect_stores_nothing(server):
    model = served.scale(17)
    assert server.post("/inspect", content=model).json()["ops"][0]["name"] == "MUL"
    assert not list(server.cache.rglob(hashlib.sha256(model).hexdigest()))


@pytest.mark.parametrize(
    ("content", "code", "phrase"),
    [
        (TWICE[:100], "invalid_model", "truncated"),
        (build(Op("Unheard", [T()], [T()], b"")), "unsupported", "Unheard"),
        (served.unruly("Crash", plus=1.0), "admission_failed", "Segmentation fault"),
    ],
    ids=["truncated", "unsupported", "crashing"],
)
def test_a_failed_upload_leaves_the_old_version_serving(server, content, code, phrase):
    server.upload("kept", TWICE)
    response = server.put("/models/kept", content=content)
    assert_refused(response, 422, code, phrase)
    assert ("report" in response.json()) == (code == "unsupported")
    assert (factor(server, "kept"), server.get("/models/kept").json()["versions"]) == (2, [1])
    assert server.metric("tflserve_worker_restarts_total") == 0


@pytest.mark.parametrize("name", ["..", "../escape", ".hidden", "a b", "a\\b", "a\0", "é", "x" * 129])
def test_a_name_cannot_escape_the_store(server, name):
    assert_refused(server.post("/models", data={"name": name}, files={"file": TWICE}), 422, "invalid_name")
    escaped = "".join(f"%{byte:02X}" for byte in name.encode())
    assert server.put(f"/models/{escaped}", content=TWICE).status_code in (404, 422)
    assert server.delete(f"/models/{escaped}").status_code == 404
    assert {path.name for path in server.store.parent.iterdir()} == {"models", "cache", "log"}


def test_concurrent_uploads_get_distinct_versions(server):
    contents = [TWICE, THRICE, served.counter(), served.unruly("Sleep")]
    with ThreadPoolExecutor() as pool:
        versions = [model["version"] for model in pool.map(lambda content: server.upload("raced", content), contents)]
    assert sorted(versions) == [1, 2, 3, 4]
    assert [(server.store / f"raced/{n}/model.tflite").read_bytes() for n in versions] == contents


def test_files_in_the_store_are_noticed(server):
    put_file(path := server.store / "dropped/00000012/model.tflite", TWICE)
    eventually(lambda: "dropped" in server.get("/models").text)
    assert factor(server, "dropped", version=12) == 2

    path.write_bytes(THRICE[:50])
    eventually(lambda: "truncated" in (server.get("/models/dropped").json()["reason"] or ""))
    assert factor(server, "dropped") == 2
    path.write_bytes(THRICE)
    eventually(lambda: factor(server, "dropped") == 3)

    put_file(path.with_name("labels.txt"), b"a\nb\n")
    eventually(lambda: not server.invoke("dropped", [1, 2, 3], top_k=1).is_success)
    assert_refused(server.invoke("dropped", [1, 2, 3], top_k=1), 422, "invalid_labels", "2 lines")
    path.unlink()
    eventually(lambda: factor(server, "dropped") is None)


def test_a_delete_frees_memory_disk_and_metrics(server):
    digest = server.upload("freed", served.scale(5))["sha256"]
    assert factor(server, "freed") == 5

    def is_mapped():
        return any(digest in Path(f"/proc/{pid}/maps").read_text() for pid in server.workers())

    assert is_mapped()
    server.delete("/models/freed")
    assert 'model="freed"' not in server.get("/metrics").text
    eventually(lambda: not is_mapped() and not (server.cache / "0/snapshots" / digest).exists())
