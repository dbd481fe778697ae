"""The console and /docs, in headless Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.models import Op, T, build, const
from tests.support.programs import EXAMPLE, PATIENCE_SECONDS, program, read_sample, run
from tests.support.server import put_file, serving

pytestmark = pytest.mark.slow

API_KEY, ADMIN_KEY = "test-api-key", "test-admin-key"
MARKUP = """<img src=x onerror="document.title='ran'">'$(false)"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def server(tmp_path, request):
    with serving(tmp_path, **getattr(request, "param", {})) as replica:
        yield replica


@pytest.fixture
def page(browser, server):
    """The console. The test fails if a script does, or if the page tries to load anything from elsewhere."""
    page, faults = browser.new_page(permissions=["clipboard-read"]), []
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: server.url in request.url or faults.append(request.url))
    page.on("dialog", lambda dialog: dialog.accept(dialog.default_value))
    page.goto(server.url)
    yield page
    page.close()
    assert faults == []


def drop(page, zone: str, name: str, content: bytes) -> None:
    script = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    page.dispatch_event(zone, "drop", {"dataTransfer": page.evaluate_handle(script, [name, list(content)])})


def card(page, title: str):
    return page.get_by_role("region", name=title)


def use_key(page, key: str) -> None:
    page.get_by_label("Key", exact=True).fill(key)
    page.get_by_role("button", name="Use key").click()


def run_copied_curl(page, **variables: str) -> str:
    program("curl")
    page.get_by_role("button", name="Copy curl").click()
    command = page.evaluate("navigator.clipboard.readText()")
    return run("bash", "-c", command, cwd=EXAMPLE, env=os.environ | variables)


def test_upload_read_the_report_predict_from_an_image_and_delete(page):
    drop(page, "#upload", "my numbers.tflite", (EXAMPLE / "digits.tflite").read_bytes())
    expect(page.get_by_role("status").first).to_have_text("Version 1 is now served.")
    expect(page.get_by_role("heading", level=1)).to_have_text("my-numbers")
    expect(card(page, "Signatures")).to_contain_text("[-1, 8, 8, 1]")
    convolution = card(page, "Op report").get_by_role("row").filter(has_text="CONV_2D").get_by_role("cell")
    expect(convolution).to_contain_text(["CONV_2D", "builtin", "1", "3"])

    page.get_by_label("Image", exact=True).set_input_files(EXAMPLE / "sample.png")
    expect(page.locator(".scores span").first).to_have_text("seven")
    assert re.search(r'"scores":\[\[\{"label":"seven"', run_copied_curl(page))

    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("digits")


def test_the_example_comes_with_samples_and_bad_json_is_explained(page):
    page.get_by_role("button", name="Run JSON").click()
    expect(page.locator(".scores span").first).to_have_text("seven")
    page.get_by_label("Request body").fill('{"inputs": [1, 2, 3]}')
    page.get_by_role("button", name="Run JSON").click()
    expect(page.get_by_role("alert")).to_contain_text("[-1, 8, 8, 1]")
    page.get_by_role("button", name="Sample image").click()
    expect(page.locator(".scores span").first).to_have_text("seven")


def test_traffic_shows_rate_and_latency(page, server):
    expect(card(page, "Traffic").get_by_label("Requests")).to_have_text("0/s")
    read_sample(server.url)
    expect(card(page, "Traffic").get_by_label("Median")).to_have_text(re.compile(r"[0-9.,]+ ms"))
    expect(card(page, "Traffic").get_by_label("Requests")).not_to_have_text("0/s")


@pytest.mark.parametrize("zone", ["#inspect", "#upload"])
def test_a_model_that_cannot_run_gets_reasons_and_its_names_stay_text(page, zone):
    drop(page, zone, f"x{MARKUP}.tflite", build(Op(MARKUP, [T((1,))], [T((1,))])))
    operator = card(page, "Op report").get_by_role("row").filter(has_text=MARKUP)
    expect(operator.locator(".badge.unsupported")).to_have_text("unsupported")
    expect(operator.locator("p").first).to_contain_text("custom")
    assert page.locator("main img").count() == 0


def test_tensor_names_and_labels_stay_text_and_nan_survives(page, server):
    divide = Op("DIV", [T((1, 2), name=MARKUP), const([[1.0, 0.0]])], [T((1, 2))])
    put_file(server.store / "odd.labels.txt", f"{MARKUP}\nplain\n".encode())
    put_file(server.store / "odd.tflite", build(divide))
    server.get("/models/odd").raise_for_status()
    page.goto(f"{server.url}/#model=odd")
    expect(card(page, "Signatures")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Run JSON").click()
    expect(page.locator(".scores span")).to_have_text([MARKUP, "plain"])
    expect(page.locator(".scores output")).to_have_text(["0.0000", "NaN"])
    assert page.locator("main img[onerror]").count() == 0
    assert '"score":NaN' in run_copied_curl(page)


def test_the_catalogue_is_searched_by_name_and_status(page):
    page.get_by_role("link", name="Operators").click()
    page.get_by_label("Search").fill("transpose conv")
    expect(page.locator("tbody code")).to_contain_text(["TRANSPOSE_CONV"])
    page.get_by_label("Search").fill("edgetpu")
    expect(page.locator("tbody .badge")).to_have_text(["unsupported"])
    page.get_by_label("Status").select_option("builtin")
    expect(page.locator("tbody tr")).to_have_count(0)


@pytest.mark.parametrize("server", [{"api_key": API_KEY, "admin_key": ADMIN_KEY}], indirect=True)
def test_each_key_opens_what_it_should(page):
    expect(page.get_by_role("alert")).to_contain_text("enter the key")
    use_key(page, API_KEY)
    page.get_by_role("button", name="Sample image").click()
    expect(page.locator(".scores span").first).to_have_text("seven")
    expect(page.locator(".curl")).not_to_contain_text(API_KEY)
    assert "seven" in run_copied_curl(page, TFLSERVE_API_KEY=API_KEY)

    page.locator("#upload input").set_input_files(EXAMPLE / "digits.tflite")
    expect(page.get_by_role("alert")).to_contain_text("cannot make changes")
    use_key(page, ADMIN_KEY)
    page.locator("#upload input").set_input_files(EXAMPLE / "digits.tflite")
    expect(page.get_by_role("button", name="Delete")).to_be_visible()


def test_the_example_in_the_api_reference_runs(page):
    page.get_by_role("link", name="API").click()
    page.locator('[data-path="/invoke"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table .response .response-col_status")).to_have_text("200")
