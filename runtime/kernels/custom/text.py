"""The text operators of the LiteRT Support Library, which Model Maker and the Universal Sentence Encoder use."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from runtime.context import Context
from runtime.format.flatbuffer import Schema, Table, decode
from runtime.graph import Array
from runtime.kernels import ragged
from runtime.kernels.string_tensors import reserve_text
from runtime.registry import custom

_ENCODER_FIELDS = [
    ["version", "byte", 0], ["start_code", "int", 0], ["end_code", "int", 0], ["unknown_code", "int", -1],
    ["unknown_penalty", "float", 0], ["encoding_offset", "int", 0], ["pieces", "Trie", None],
    ["pieces_scores", "[float]", None], ["remove_extra_whitespaces", "bool", None], ["add_dummy_prefix", "bool", None],
    ["escape_whitespaces", "bool", None], ["normalized_prefixes", "Trie", None],
    ["normalized_replacements", "[ubyte]", None],
]  # fmt: skip
_SCHEMA = Schema(
    {"enums": {}, "unions": {}, "tables": {"Trie": [["nodes", "[uint]", None]], "Encoder": _ENCODER_FIELDS}}
)


def _nodes(trie: Table | None) -> Sequence[int]:
    """A view that gives plain integers, which are much quicker one at a time than NumPy's."""
    return np.asarray(trie["nodes"] if trie else (), np.uint32).view(np.uint8).data.cast("I")


def _prefixes(trie: Sequence[int], text: bytes, start: int) -> Iterator[tuple[int, int]]:
    """The value and the end of each key that `text` has at `start`, shortest first, in a Darts double array."""

    def offset(node: int) -> int:
        return node >> 10 << (8 if node & 0x200 else 0)

    position = offset(trie[0]) if trie else 0
    for at in range(start, len(text)):
        position ^= text[at]
        if position >= len(trie) or (node := trie[position]) & 0x800000FF != text[at]:
            return
        position ^= offset(node)
        if node & 0x100:
            yield trie[position] & 0x7FFFFFFF, at + 1


class _Encoder:
    """A unigram SentencePiece model, compiled to a flatbuffer that the sentencepiece library cannot read."""

    def __init__(self, model: Array, context: Context) -> None:
        self.config = config = decode(np.ascontiguousarray(model).data, _SCHEMA, "Encoder")
        if config["version"] or not config["pieces"]:
            raise ValueError("the first input is not a compiled SentencePiece model")
        self.pieces, self.rules = _nodes(config["pieces"]), _nodes(config["normalized_prefixes"])
        self.replacements = bytes(config["normalized_replacements"])
        self.context = context

    def normalize(self, text: bytes) -> bytes:
        if text and self.config["add_dummy_prefix"]:
            text = b" " + text
        normal, position = bytearray(), 0
        while position < len(text):
            reserve_text(128 * len(normal), self.context)  # The lattice takes about this much for each byte.
            *_, (rule, end) = (None, position + 1), *_prefixes(self.rules, text, position)
            normal += text[position:end] if rule is None else self.replacements[rule : self.replacements.index(0, rule)]
            position = end
        text = bytes(normal)
        if self.config["remove_extra_whitespaces"]:
            text = re.sub(rb"[ \t\r\n]{2,}", b" ", text).rstrip(b" \t\r\n")
        return re.sub(rb"[ \t\r\n]", "\u2581".encode(), text) if self.config["escape_whitespaces"] else text

    def encode(self, text: bytes) -> list[int]:
        """The pieces with the best total score. Neighbouring bytes that no piece covers become one unknown."""
        text, unknown, scores = self.normalize(text), self.config["unknown_code"], self.config["pieces_scores"]
        #: For each offset that can be reached: the best score up to it, the last piece, and where that starts.
        lattice = {0: (np.float32(0), -1, 0)}
        for start in range(len(text)):
            if start not in lattice:
                continue
            self.context.check_deadline()
            total, last, origin = lattice[start]
            steps = [(end, (total + scores[id], id, start)) for id, end in _prefixes(self.pieces, text, start)]
            if unknown >= 0:
                penalized = total + np.float32(self.config["unknown_penalty"])
                steps.insert(0, (start + 1, (penalized, unknown, origin if last == unknown else start)))
            for end, step in steps:
                if end not in lattice or lattice[end][0] < step[0]:
                    lattice[end] = step
        codes, position = [], len(text) if len(text) in lattice else 0
        while position:
            _, id, position = lattice[position]
            codes.append(id if id == unknown else id + self.config["encoding_offset"])
        return codes[::-1]


@custom("TFSentencepieceTokenizeOp", "TFText>FastSentencepieceTokenize", types={"uint8"})
def sentencepiece_tokenize(
    model: Array,
    x: Array,
    best: Array,
    alpha: Array,
    add_bos: Array,
    add_eos: Array,
    reverse: Array,
    *,
    context: Context,
) -> tuple[Array, Array]:
    """Gives ids and row splits. It never samples, so `best` and `alpha` are unused."""
    encoder = _Encoder(model, context)
    before = [encoder.config["start_code"]] if add_bos else []
    after = [encoder.config["end_code"]] if add_eos else []
    ids, lengths = list[int](), []
    for text in x.flat:
        row = [*before, *encoder.encode(text), *after]
        ids += reversed(row) if reverse else row
        lengths.append(len(row))
        context.reserve([len(ids)], object)
    return np.array(ids), ragged.splits_of(lengths)


@custom("RaggedTensorToTensor")
def ragged_to_tensor(
    shape: Array, values: Array, default: Array, *partitions: Array, row_partition_types: list[str], context: Context
) -> Array:
    return ragged.to_dense(shape, values, default, partitions, row_partition_types, context)
