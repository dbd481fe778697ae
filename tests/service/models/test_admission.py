import pytest

from tests.support import served
from tests.support.programs import eventually
from tests.support.server import assert_refused, serving


def test_a_trial_sees_no_settings_and_so_no_keys(server):
    assert server.upload("seeker", served.unruly("SeeksKeys"))["state"] == "ready"


def test_a_trial_has_a_cap_on_memory(server):
    response = server.put("/models/hoarder", content=served.unruly("Hoard", plus=10.0))
    assert_refused(response, 422, "admission_failed", "Aborted")


@pytest.mark.slow
def test_a_trial_has_a_cap_on_time(tmp_path):
    with serving(tmp_path, admission_timeout=5) as server:
        response = server.put("/models/sleeper", content=served.unruly("Sleep", plus=600.0))
        assert_refused(response, 422, "admission_failed", "TFLSERVE_ADMISSION_TIMEOUT")


@pytest.mark.slow
def test_damaged_models_do_not_stop_start_up(tmp_path):
    files = {
        "good/1/model.tflite": served.scale(2),
        "good/2/model.tflite": b"version https://git-lfs.github.com/spec/v1",
        "crasher": served.unruly("Crash", plus=1.0),
        "not a name": served.scale(2),
    }
    with serving(tmp_path, files) as server:
        assert server.invoke("good", [1, 2, 3]).json()["version"] == 1
        assert_refused(server.invoke("good", [1, 2, 3], version=2), 422, "refused", "Git LFS")
        crasher, good = server.get("/models").json()["models"]
        assert (crasher["state"], good["state"]) == ("refused", "ready")
        assert "crashed" in crasher["reason"]
        eventually(lambda: any(line.get("file") == "not a name.tflite" for line in server.log()))
