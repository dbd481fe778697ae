"""The TensorFlow half of flex_lstm.py, in its own process because TensorFlow 2.19 needs an older NumPy.

It converts a Keras LSTM into FOLDER/model.tflite. Then, for each name that it reads, it runs the Flex delegate on
FOLDER/NAME.npy, saves the result as FOLDER/expected.npy and prints the seconds that the run took.
"""

import contextlib
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf


def convert(features, units, folder):
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential([tf.keras.Input((None, features)), tf.keras.layers.LSTM(units, return_sequences=True)])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    with contextlib.redirect_stdout(sys.stderr):
        (folder / "model.tflite").write_bytes(converter.convert())


def main():
    folder, features, units = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    convert(features, units, folder)
    interpreters = {}
    for name in map(str.strip, sys.stdin):
        x = np.load(folder / f"{name}.npy")
        if name not in interpreters:
            interpreters[name] = tf.lite.Interpreter(str(folder / "model.tflite"), num_threads=1)
            interpreters[name].resize_tensor_input(0, x.shape)
            interpreters[name].allocate_tensors()
        interpreter = interpreters[name]
        output = interpreter.get_output_details()[0]["index"]
        start = time.perf_counter()
        interpreter.set_tensor(0, x)
        interpreter.invoke()
        result = interpreter.get_tensor(output)
        seconds = time.perf_counter() - start
        np.save(folder / "expected.npy", result)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
