"""Models with data in the less common places: sparse tensors, and a zip behind the flatbuffer."""

import io
import zipfile

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.models import Op, T, build_tables, const, serialize

SPARSE_VALUE = np.float32([[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]])


def sparse_model(
    shape=(3, 4), order=(0, 1, 2), block_map=(1,), rows=3, block=2, segments=(0, 1, 1, 3), indices=(1, 0, 1)
):
    """DENSIFY of six values. With the defaults, they lie in blocks of 1 by 2 and it gives SPARSE_VALUE."""
    tables = build_tables(Op("DENSIFY", [const(np.arange(1.0, 7.0), "float32")], [T(shape)]))
    vector = schema.SparseIndexVector.Int32Vector
    compressed = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=vector,
        arraySegments=schema.Int32VectorT(list(segments)),
        arrayIndicesType=vector,
        arrayIndices=schema.Int32VectorT(list(indices)),
    )
    levels = [schema.DimensionMetadataT(denseSize=rows), compressed, schema.DimensionMetadataT(denseSize=block)]
    tensor = next(tensor for tensor in tables.subgraphs[0].tensors if tensor.buffer)
    tensor.shape, tensor.sparsity = list(shape), schema.SparsityParametersT(list(order), list(block_map), levels)
    return serialize(tables)


def with_labels(content, labels, compression=zipfile.ZIP_DEFLATED):
    """The model with labels.txt in a zip at its end."""
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), labels, compression)
    return file.getvalue()
