from tests.support.programs import eventually
from tests.support.server import assert_refused


def test_the_examples_in_the_schema_work(server):
    tried = 0
    for path, operations in server.get("/openapi.json").json()["paths"].items():
        content = operations.get("post", {}).get("requestBody", {}).get("content", {})
        if example := content.get("application/json", {}).get("example"):
            assert server.post(path.format(name="digits", version=1), json=example).is_success
            tried += 1
    assert tried == 6


def test_the_catalogue_of_operators(server):
    assert {op["status"] for op in server.get("/ops?status=flex").json()["ops"]} == {"flex"}
    assert server.get("/ops/CONV_2D").json() in server.get("/ops").json()["ops"]
    assert server.get("/ops/Conv2D").json() == server.get("/ops/FlexConv2D").json()
    assert_refused(server.get("/ops/Unheard"), 404, "unknown_op")


def test_the_framework_s_errors_have_the_one_shape(server):
    assert_refused(server.get("/absent"), 404, "not_found")
    assert_refused(server.get("/invoke"), 405, "method_not_allowed")
    assert_refused(server.patch("/models"), 405, "method_not_allowed")
    assert_refused(server.get("/models/twice?version=x"), 422, "invalid_input", "version")
    assert_refused(server.post("/models", content=b"TFL3"), 422, "invalid_input", "multipart")
    broken_form = server.post("/models", content=b"x", headers={"content-type": "multipart/form-data; boundary=b"})
    assert_refused(broken_form, 400, "bad_request")


def test_a_request_id_is_echoed_and_logged(server):
    assert server.get("/healthz").headers["x-request-id"] != server.get("/healthz").headers["x-request-id"]
    response = server.get("/models/line%0Abreak", headers={"x-request-id": "mine-1"})
    assert response.headers["x-request-id"] == "mine-1"
    (line,) = eventually(lambda: [line for line in server.log() if line.get("request_id") == "mine-1"])
    assert (line["path"], line["code"]) == ("/models/line\nbreak", "unknown_model")


def test_an_offer_of_http_2_does_not_lose_the_body(server):
    offer = {"connection": "Upgrade, HTTP2-Settings", "http2-settings": "AAMAAABk", "upgrade": "h2c"}
    response = server.post("/models/twice/invoke", json={"inputs": [1, 2, 3]}, headers=offer)
    assert response.json()["outputs"] == {"y": [[2, 4, 6]]}
