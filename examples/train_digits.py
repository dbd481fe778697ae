"""Train the example model and write it, with a sample input, to service/example/.

    pip install tensorflow scikit-learn pillow
    python examples/train_digits.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998,
UCI Machine Learning Repository, CC BY 4.0): 1,797 labelled images of 8 by 8 pixels.
"""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from digits_metadata import LABELS_FILE, build_metadata
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

OUT = Path(__file__).parent.parent / "service" / "example"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SIDE = 8
SAMPLE_DIGIT = 7


def enlarge(pixels: np.ndarray) -> Image.Image:
    """One digit as a picture big enough to look at."""
    picture = Image.fromarray(np.rint(pixels[..., 0] * 255).astype(np.uint8))
    return picture.resize((128, 128), Image.Resampling.NEAREST)


def augment(images: np.ndarray, digits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add what real uploads look like: blurred by scaling down, and dark ink on white as well as the reverse."""
    shrunk = [np.asarray(enlarge(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR)) for image in images]
    light_ink = np.concatenate([images, np.float32(shrunk)[..., None] / 255])
    return np.concatenate([light_ink, 1 - light_ink]), np.tile(digits, 4)


def train(images: np.ndarray, digits: np.ndarray) -> tf.keras.Model:
    layers = tf.keras.layers
    network = tf.keras.Sequential(
        [
            layers.Input((SIDE, SIDE, 1)),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
            layers.Dropout(0.3),
            layers.Conv2D(32, 4, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(len(LABELS), activation="softmax"),
        ]
    )
    network.compile(tf.keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    network.fit(images, digits, batch_size=64, epochs=20, verbose=0)
    return network


def convert(network: tf.keras.Model) -> bytes:
    """Export with named tensors and a dynamic batch."""
    archive = tf.keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint(
        "serving_default",
        lambda pixels: {"scores": network(pixels)},
        [tf.TensorSpec([None, SIDE, SIDE, 1], tf.float32, name="pixels")],
    )
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def write_model(content: bytes, path: Path) -> None:
    """TFLite keeps metadata in a named buffer, and associated files in a zip appended to the model."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = np.frombuffer(build_metadata(), np.uint8)
    entry.name, entry.buffer = "TFLITE_METADATA", len(model.buffers)
    model.buffers.append(buffer)
    model.metadata.append(entry)
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), "\n".join(LABELS) + "\n")


def write_samples(pixels: np.ndarray) -> None:
    enlarge(pixels).save(OUT / "sample.png")
    rows = ",\n".join(f"  {json.dumps(row)}" for row in pixels.tolist())
    (OUT / "sample.json").write_text(f'{{"model": "digits", "inputs": {{"pixels": [[\n{rows}\n]]}}}}\n')


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    data = load_digits()
    images = np.float32(data.images)[..., None] / 16
    train_images, test_images, train_digits, test_digits = train_test_split(
        images, data.target, test_size=0.2, stratify=data.target, random_state=0
    )
    network = train(*augment(train_images, train_digits))
    right = np.sum(np.argmax(network(test_images), axis=1) == test_digits)
    print(f"{right} of {len(test_digits)} held-out digits are right")
    write_model(convert(network), OUT / "digits.tflite")
    write_samples(test_images[test_digits == SAMPLE_DIGIT][0])


if __name__ == "__main__":
    main()
