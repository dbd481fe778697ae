"""Which builtin does what a Flex op does. Both the op report and the mappings onto builtins read this table."""

from collections.abc import Mapping, Sequence
from typing import Any

from runtime.graph import Node, Tensor

_SPELLINGS = {
    "ABS": "Abs", "ADD": "Add AddV2 BiasAdd BiasAddV1", "ADD_N": "AddN", "ARG_MAX": "ArgMax", "ARG_MIN": "ArgMin",
    "ASSIGN_VARIABLE": "AssignVariableOp", "ATAN2": "Atan2", "AVERAGE_POOL_2D": "AvgPool",
    "BATCH_MATMUL": "BatchMatMul BatchMatMulV2 MatMul", "BATCH_TO_SPACE_ND": "BatchToSpace BatchToSpaceND",
    "BITCAST": "Bitcast", "BITWISE_XOR": "BitwiseXor", "BROADCAST_ARGS": "BroadcastArgs", "BROADCAST_TO": "BroadcastTo",
    "BUCKETIZE": "Bucketize", "CAST": "Cast", "CEIL": "Ceil", "COMPLEX_ABS": "ComplexAbs",
    "CONCATENATION": "Concat ConcatV2", "CONV_2D": "Conv2D", "CONV_3D": "Conv3D",
    "CONV_3D_TRANSPOSE": "Conv3DBackpropInputV2", "COS": "Cos", "CUMSUM": "Cumsum",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2dNative", "DEPTH_TO_SPACE": "DepthToSpace", "DIV": "Div RealDiv",
    "ELU": "Elu", "EQUAL": "Equal", "EXP": "Exp", "EXPAND_DIMS": "ExpandDims", "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "FILL": "Fill", "FLOOR": "Floor", "FLOOR_DIV": "FloorDiv", "FLOOR_MOD": "FloorMod", "GATHER": "Gather GatherV2",
    "GATHER_ND": "GatherNd", "GREATER": "Greater", "GREATER_EQUAL": "GreaterEqual", "HASHTABLE": "HashTableV2",
    "HASHTABLE_FIND": "LookupTableFindV2", "HASHTABLE_IMPORT": "LookupTableImportV2",
    "HASHTABLE_SIZE": "LookupTableSizeV2", "IMAG": "Imag", "LEAKY_RELU": "LeakyRelu", "LESS": "Less",
    "LESS_EQUAL": "LessEqual", "LOCAL_RESPONSE_NORMALIZATION": "LRN", "LOG": "Log", "LOGICAL_AND": "LogicalAnd",
    "LOGICAL_NOT": "LogicalNot", "LOGICAL_OR": "LogicalOr", "LOGISTIC": "Sigmoid", "LOG_SOFTMAX": "LogSoftmax",
    "MATRIX_DIAG": "MatrixDiag MatrixDiagV2 MatrixDiagV3",
    "MATRIX_SET_DIAG": "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3",
    "MAXIMUM": "Maximum", "MAX_POOL_2D": "MaxPool MaxPoolV2", "MEAN": "Mean", "MINIMUM": "Minimum",
    "MIRROR_PAD": "MirrorPad", "MUL": "Mul", "MULTINOMIAL": "Multinomial", "NEG": "Neg",
    "NON_MAX_SUPPRESSION_V4": "NonMaxSuppressionV4", "NON_MAX_SUPPRESSION_V5": "NonMaxSuppressionV5",
    "NOT_EQUAL": "NotEqual", "ONE_HOT": "OneHot", "PACK": "Pack", "PAD": "Pad", "PADV2": "PadV2", "POW": "Pow",
    "RANDOM_STANDARD_NORMAL": "RandomStandardNormal", "RANDOM_UNIFORM": "RandomUniform", "RANGE": "Range",
    "RANK": "Rank", "READ_VARIABLE": "ReadVariableOp", "REAL": "Real", "REDUCE_ALL": "All", "REDUCE_ANY": "Any",
    "REDUCE_MAX": "Max", "REDUCE_MIN": "Min", "REDUCE_PROD": "Prod", "RELU": "Relu", "RELU6": "Relu6",
    "RESHAPE": "Reshape", "RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    "REVERSE_SEQUENCE": "ReverseSequence", "REVERSE_V2": "ReverseV2", "RFFT2D": "RFFT2D", "RIGHT_SHIFT": "RightShift",
    "ROUND": "Round", "RSQRT": "Rsqrt", "SCATTER_ND": "ScatterNd", "SEGMENT_SUM": "SegmentSum", "SELECT": "Select",
    "SELECT_V2": "SelectV2", "SHAPE": "Shape", "SIGN": "Sign", "SIN": "Sin", "SLICE": "Slice", "SOFTMAX": "Softmax",
    "SPACE_TO_BATCH_ND": "SpaceToBatch SpaceToBatchND", "SPACE_TO_DEPTH": "SpaceToDepth",
    "SPARSE_TO_DENSE": "SparseToDense", "SPLIT": "Split", "SPLIT_V": "SplitV", "SQRT": "Sqrt", "SQUARE": "Square",
    "SQUARED_DIFFERENCE": "SquaredDifference", "SQUEEZE": "Squeeze", "STRIDED_SLICE": "StridedSlice", "SUB": "Sub",
    "SUM": "Sum", "TANH": "Tanh", "TILE": "Tile", "TOPK_V2": "TopK TopKV2", "TRANSPOSE": "Transpose",
    "TRANSPOSE_CONV": "Conv2DBackpropInput", "UNIQUE": "Unique", "UNPACK": "Unpack",
    "UNSORTED_SEGMENT_MAX": "UnsortedSegmentMax", "UNSORTED_SEGMENT_MIN": "UnsortedSegmentMin",
    "UNSORTED_SEGMENT_PROD": "UnsortedSegmentProd", "UNSORTED_SEGMENT_SUM": "UnsortedSegmentSum",
    "VAR_HANDLE": "VarHandleOp", "WHERE": "Where", "ZEROS_LIKE": "ZerosLike",
}  # fmt: skip

BUILTIN_TWINS: Mapping[str, str] = {name: twin for twin, names in _SPELLINGS.items() for name in names.split()}


def as_twin(
    node: Node, inputs: Sequence[Tensor | None] | None = None, outputs: Sequence[Tensor] | None = None, **options: Any
) -> Node:
    """The node, respelled as its builtin twin with these options."""
    return node.as_builtin(BUILTIN_TWINS[node.name], inputs, outputs, **options)
