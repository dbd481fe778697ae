"""Records what TensorFlow Text's own kernel gives for a small compiled SentencePiece model. Needs tensorflow-text."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow_text
from flex_case_files import sentencepiece_model
from tensorflow_text.core.pybinds import pywrap_model_converter

TARGET = Path(__file__).parents[1] / "tests/runtime/kernels/custom/compiled_sentencepiece.npz"
TEXTS = ["The lazy  fox ", "", " \t", "  café\nZZü the", "ﬁne-world 日本"]
#: "T" becomes "t", the ligature becomes "fi", and a hyphen goes.
RULES = "54\t74\nFB01\t66 69\n2D\t\n"


def main():
    with tempfile.NamedTemporaryFile("w") as rules:
        print(RULES, end="", file=rules, flush=True)
        model = sentencepiece_model(normalization_rule_name="user_defined", normalization_rule_tsv=rules.name)
    compiled = np.frombuffer(pywrap_model_converter.convert_sentencepiece_model(model), np.uint8)
    ids = {}
    for name, flag in ("plain", False), ("marked_and_reversed", True):
        tokenizer = tensorflow_text.FastSentencepieceTokenizer(model, reverse=flag, add_bos=flag, add_eos=flag)
        ids[name] = tokenizer.tokenize(TEXTS).to_tensor(-1).numpy()
    np.savez_compressed(TARGET, model=compiled, texts=np.array([text.encode() for text in TEXTS]), **ids)


if __name__ == "__main__":
    main()
