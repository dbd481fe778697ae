from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import served


def test_metrics_add_up_over_workers_and_stages(server):
    server.upload("counted", served.scale(2))

    def send(number):
        body = {"inputs": [1, 2, 3] if number % 4 else [1]}
        server.post("/models/counted/invoke", json=body, headers={"connection": "close"})

    with ThreadPoolExecutor(8) as pool:
        while len(list(server.cache.glob("0/run/metrics/counted@1@*"))) < 2:  # Until both workers have had a share.
            list(pool.map(send, range(40)))

    def metric(name, **labels):
        return server.metric(f"tflserve_{name}", model="counted", version="1", **labels)

    succeeded = metric("requests_total", outcome="ok")
    assert succeeded % 30 == 0 and metric("requests_total", outcome="invalid") == succeeded / 3
    assert metric("request_seconds_count") == metric("batch_rows_sum") == succeeded
    assert metric("stage_seconds_bucket", stage="compute", le="+Inf") == succeeded
    assert metric("stage_seconds_sum") == pytest.approx(metric("request_seconds_sum"))
    assert metric("model_load_seconds") > 0
    assert metric("queue_depth") == 0


def test_names_that_clients_make_up_are_no_labels(server):
    server.invoke("made-up", [1])
    assert "made-up" not in server.get("/metrics").text
