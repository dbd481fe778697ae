"""Runs the Flex test cases through TensorFlow, and records their graphs and results for the tests to replay.

    TF_ENABLE_ONEDNN_OPTS=0 python scripts/record_flex_cases.py [--all] [FAMILY ...]

The variable selects TensorFlow's own kernels, which are the Flex delegate's. The script needs TensorFlow, and
tensorflow-text for that package's ops, but not this project. It records the lines of
tests/runtime/kernels/flex/cases/FAMILY.txt that are new; --all records the others again too.

A case is one line of Python whose last expression gives the results:

    Conv2D(x(1, 5, 5, 2), x(3, 3, 2, 4), strides=[1, 2, 2, 1], padding="SAME")
    ConcatV2([int64([1, 2]), [3]], 0)
    v = VarHandleOp(dtype=float32, shape=[2]); AssignVariableOp(v, x(2)); ReadVariableOp(v, dtype=float32)
    Case(1, [x(2)], Tout=[float32], branches=[fn(Neg, float32), fn(lambda a: Mul(a, 2), float32)])
    Erf(x(8))  # rtol=1e-4
    ! GatherV2(x(3), [7], 0)

- A capitalized name is a raw op, as is op("TFText>Name"). Inputs are positional and attributes are keywords. Ops run
  in the order written. A literal takes the type that the op needs there, or else int32 or float32.
- x(*shape) is normal, uniform(*shape, low=0, high=1) uniform, ints(*shape, low=0, high=10) int32 and z(*shape)
  complex; each line seeds its own. A type's name converts a value, and is an attribute too. np and tf are at hand.
- fn(function, *types) is a function attribute, and variable(array) the handle of a new variable with that value.
- flex_case_files.py has makers of images, sounds, tf.Examples and SentencePiece models.
- A leading "!" says that TensorFlow refuses the case when it runs, and so must we.
- A trailing comment may set rtol, atol or lsb; say why after it.
"""

import argparse
import ast
import contextlib
import gzip
import json
import zlib
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import tensorflow as tf
from flex_case_files import MAKERS
from tensorflow.python.framework import op_def_library, op_def_registry

with contextlib.suppress(ImportError):
    import tensorflow_text  # noqa: F401  (importing it registers its ops)

FOLDER = Path(__file__).parents[1] / "tests/runtime/kernels/flex"
TYPES = (
    "bool string float16 bfloat16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 uint32 "
    "uint64 qint8 quint8 qint16 quint16 qint32 resource variant"
)


class Type(str):
    def __call__(self, value):
        dtype = tf.as_dtype(self)
        if dtype.is_quantized:
            return np.asarray(value).astype(self.removeprefix("q")).view(dtype.as_numpy_dtype)
        return np.asarray(value, object) if self == "string" else np.asarray(value).astype(dtype.as_numpy_dtype)


class Names(dict):
    """What a case can name. It collects the values to feed and the functions that the case defines."""

    def __init__(self, line):
        rng = np.random.default_rng(zlib.crc32(line.encode()))
        super().__init__({name: Type(name) for name in TYPES.split()}, np=np, tf=tf, fn=self.function)
        self["variable"] = self.variable
        self.update({maker.__name__: maker for maker in MAKERS})
        self["op"] = lambda name: partial(self.apply, name)
        self["x"] = lambda *shape: np.asarray(rng.standard_normal(shape), np.float32)
        self["z"] = lambda *shape: np.asarray(self["x"](*shape) + 1j * self["x"](*shape), np.complex64)
        self["uniform"] = lambda *shape, low=0, high=1: np.asarray(rng.uniform(low, high, shape), np.float32)
        self["ints"] = lambda *shape, low=0, high=10: np.asarray(rng.integers(low, high, shape), np.int32)
        self.feeds, self.functions = {}, {}

    def __missing__(self, name):
        if op_def_registry.get(name) is None:
            raise KeyError(name)
        return partial(self.apply, name)

    def function(self, body, *types):
        specs = [tf.TensorSpec(None, tf.as_dtype(type)) for type in types]
        concrete = tf.function(lambda *inputs: body(*inputs), autograph=False).get_concrete_function(*specs)
        concrete.add_to_graph(tf.compat.v1.get_default_graph())
        self.functions[concrete.name.decode()] = concrete.graph
        return concrete

    def variable(self, value):
        name = f"variable{len(self.feeds)}"
        handle = self.apply("VarHandleOp", dtype=tf.as_dtype(value.dtype), shape=None, shared_name=name)
        self.apply("AssignVariableOp", handle, value)
        return handle

    def apply(self, name, /, *inputs, **attributes):
        definition = op_def_registry.get(name)
        inferred = {key for arg in definition.input_arg for key in (arg.type_attr, arg.type_list_attr, arg.number_attr)}
        arguments = {a.name: None for a in definition.attr if a.HasField("default_value") and a.name not in inferred}
        bound = {}
        for formal, given in zip(definition.input_arg, inputs, strict=True):
            is_list = formal.number_attr or formal.type_list_attr
            tensors = []
            for value in given if is_list else [given]:
                tensors.append(self.tensor(value, formal.type or bound.get(formal.type_attr)))
                if formal.type_attr:
                    bound[formal.type_attr] = tensors[-1].dtype.base_dtype
            arguments[formal.name] = tensors if is_list else tensors[0]
        return op_def_library.apply_op(name, **arguments | attributes)

    def tensor(self, value, dtype):
        """A placeholder of unknown shape, so that TensorFlow's kernel judges the value, not its shape inference."""
        if isinstance(value, tf.Tensor):
            return value
        dtype = tf.as_dtype(dtype) if dtype else None
        if dtype and (dtype.is_floating or dtype.is_complex):
            value = Type(dtype.name)(value)
        if tf.inside_function():
            return tf.constant(value, dtype)
        proto = tf.make_tensor_proto(value, dtype)
        placeholder = tf.compat.v1.placeholder(proto.dtype)
        self.feeds[placeholder.name] = tf.make_ndarray(proto)
        return placeholder


def type_name(tensor):
    return tensor.dtype.base_dtype.name.removeprefix("q")


def encode(value, tensor):
    array = np.asarray(value, object if tensor.dtype == tf.string else None)
    data = [item.hex() for item in array.flat] if tensor.dtype == tf.string else array.tobytes().hex()
    return {"type": type_name(tensor), "shape": array.shape, "data": data}


def describe_node(node):
    defaults = {attribute.name: attribute.default_value for attribute in node.op_def.attr}
    attributes = {name: value for name, value in sorted(node.node_def.attr.items()) if name in defaults}
    return {
        "op": node.type,
        "inputs": [tensor.name for tensor in node.inputs],
        "outputs": {tensor.name: type_name(tensor) for tensor in node.outputs},
        "attributes": {name: value.SerializeToString().hex() for name, value in attributes.items()},
        "defaults": [name for name, value in attributes.items() if value == defaults[name]],
    }


def describe_graph(graph, inputs, outputs):
    placeholders = {tensor.op.name for tensor in inputs}
    return {
        "inputs": {tensor.name: type_name(tensor) for tensor in inputs},
        "nodes": [describe_node(node) for node in graph.get_operations() if node.name not in placeholders],
        "outputs": [tensor.name for tensor in outputs],
    }


def run_in_order(graph, results, feeds):
    # Feeding a placeholder removes its node, which would break the chain.
    nodes = [node for node in graph.get_operations() if node.type != "Placeholder"]
    for earlier, later in pairwise(nodes):
        later._add_control_input(earlier)
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, operation_timeout_in_ms=5000)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        return session.run([results, nodes[-1]], feeds)[0]


def record(line):
    *statements, last = ast.parse(line.removeprefix("!").strip()).body
    names = Names(line)
    # TensorFlow's error messages read these code objects without keeping them alive.
    setup = compile(ast.Module(statements, []), "case", "exec")
    final = compile(ast.Expression(last.value), "case", "eval")
    with tf.Graph().as_default() as graph:
        exec(setup, names)
        results = tf.nest.flatten(eval(final, names))
    results = [result for result in results if isinstance(result, tf.Tensor)]
    inputs = [graph.get_tensor_by_name(name) for name in names.feeds]
    case = {
        "main": describe_graph(graph, inputs, results),
        "functions": {name: describe_graph(f, f.inputs, f.outputs) for name, f in names.functions.items()},
        "feeds": list(map(encode, names.feeds.values(), inputs)),
    }
    try:
        values = run_in_order(graph, results, names.feeds)
    except tf.errors.OpError as error:
        if not line.startswith("!") or "No OpKernel" in error.message:
            raise
        return case
    if line.startswith("!"):
        raise ValueError(f"TensorFlow accepts it, and gives {values}")
    return case | {"results": list(map(encode, values, results))}


def record_family(family, again):
    """Returns how many cases could not be recorded."""
    path = FOLDER / "recorded" / f"{family}.json.gz"
    known = json.loads(gzip.decompress(path.read_bytes())) if path.exists() and not again else {}
    lines = (FOLDER / "cases" / f"{family}.txt").read_text(encoding="utf-8").splitlines()
    cases, failures = {}, 0
    for line in (line for line in lines if line and not line.startswith("#")):
        try:
            cases[line] = known.get(line) or record(line)
        except Exception as error:
            failures += 1
            message = str(error).split("Original stack trace")[0].split("\nNode: ")[-1]
            print(f"{family}: {line}\n    {type(error).__name__}: {' '.join(message.split())[:300]}", flush=True)
    path.write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
    print(f"{family}: {len(cases)} cases from TensorFlow {tf.__version__}, {failures} not recorded")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", default=sorted(path.stem for path in FOLDER.glob("cases/*.txt")))
    parser.add_argument("--all", action="store_true", help="record every case again")
    arguments = parser.parse_args()
    failures = [record_family(family, arguments.all) for family in arguments.families]
    raise SystemExit(any(failures))


if __name__ == "__main__":
    main()
