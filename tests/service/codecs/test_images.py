import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.server import assert_refused

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10


def post(server, image, query, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    headers = {"content-type": f"image/{format.lower()}"}
    return server.post(f"/models/assorted/invoke?signature={query}", content=file.getvalue(), headers=headers)


def seen(server, *arguments, **options):
    return np.array(post(server, *arguments, **options).json()["outputs"]["x"])[0]


def test_exif_rotation_is_undone(server):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert np.array_equal(seen(server, Image.fromarray(np.rot90(PIXELS)), "rgb", exif=exif), PIXELS)


@pytest.mark.parametrize(
    ("mode", "colour", "format", "want"),
    [
        ("RGB", (200, 100, 50), "JPEG", (200, 100, 50)),
        ("L", 90, "JPEG", (90, 90, 90)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("RGBA", (0, 0, 200, 255), "PNG", (0, 0, 200)),
        ("RGBA", (0, 0, 200, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 128), "PNG", (127, 127, 127)),
        ("P", (10, 20, 30), "PNG", (10, 20, 30)),
        ("I;16", 0x4000, "PNG", (64, 64, 64)),
    ],
)
def test_every_colour_mode_is_converted_and_resized(server, mode, colour, format, want):
    pixels = seen(server, Image.new(mode, (90, 70), colour), "rgb", format)
    np.testing.assert_allclose(pixels, np.broadcast_to(want, (2, 4, 3)), atol=2 if format == "JPEG" else 0)


def test_a_planar_float_model_is_normalised_by_channel(server):
    pixels = seen(server, Image.new("RGB", (9, 9), (30, 20, 10)), "planar&mean=10,10,10&std=2,5,1")
    assert pixels.tolist() == [[[value] * 5] * 2 for value in (10, 2, 0)]


def test_a_float_model_without_metadata_asks_for_mean_and_std(server):
    assert_refused(post(server, Image.fromarray(PIXELS), "planar"), 422, "invalid_input", "mean", "std")
    assert_refused(post(server, Image.fromarray(PIXELS), "planar&mean=1,2&std=1"), 422, "invalid_input", "3 channels")


@pytest.mark.parametrize(("query", "want"), [("grey", 100 - 128), ("grey&mean=0&std=510", 50 - 128)])
def test_an_int8_model_gets_quantized_pixels(server, query, want):
    assert (seen(server, Image.new("RGB", (4, 2), (100, 100, 100)), query) == want).all()


def test_what_is_no_image_is_refused(server):
    assert_refused(post(server, Image.fromarray(PIXELS), "serving_default"), 422, "invalid_input", "[-1, 3]")
    for body in (b"GIF89a", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
        response = server.post("/models/digits/invoke", content=body, headers={"content-type": "image/png"})
        assert_refused(response, 400, "bad_request")
