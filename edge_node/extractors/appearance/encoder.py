"""DINOv2-small on ONNX Runtime, for any subset of a picture's patches.

The model hub has the weights but no ONNX file, so the graph of the twelve transformer blocks is
built here. Patch and position embeddings are added in numpy, which lets the caller choose patches.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

from edge_node.extractors.appearance.background import Floats
from edge_node.extractors.appearance.weights import PATCH_PX

WIDTH = 384
_BLOCKS, _HEADS, _TRAINED_GRID = 12, 6, 37
_MEAN, _SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
"""The normalisation of red, green and blue that the network was trained with."""
_LARGEST_WEIGHT = 63
"""Seven bits: with eight, the sums of x86 processors without VNNI saturate."""


class PatchEncoder:
    """A vision transformer that turns patches of a grey picture into unit vectors."""

    def __init__(self, weights: Path, quantised: bool = True) -> None:
        with safe_open(weights, "numpy") as file:
            kernel = file.get_tensor("embeddings.patch_embeddings.projection.weight")
            kernel = kernel.reshape(WIDTH, 3, -1) / _SPREAD[:, None]
            bias = file.get_tensor("embeddings.patch_embeddings.projection.bias")
            # Grey is the same level in each colour, so the three kernels fold into one.
            self._kernel = (kernel.sum(axis=1).T / 255).astype(np.float32)
            self._bias = (bias - kernel.sum(axis=2) @ _MEAN).astype(np.float32)
            positions = file.get_tensor("embeddings.position_embeddings")[0]
            self._class_token = file.get_tensor("embeddings.cls_token")[0] + positions[0]
            self._trained_positions = positions[1:].reshape(_TRAINED_GRID, _TRAINED_GRID, WIDTH)
            graph = _GraphBuilder(file, quantised).build()
        self._positions: dict[tuple[int, int], Floats] = {}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # The number of patches differs from call to call.
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def encode(self, grey: NDArray[np.uint8], chosen: NDArray[np.bool_]) -> Floats:
        """Shape (chosen patches, 384), row by row. `chosen` has one flag for each 14×14 patch."""
        rows, columns = chosen.shape
        patches = grey.reshape(rows, PATCH_PX, columns, PATCH_PX).swapaxes(1, 2)[chosen]
        tokens = patches.reshape(len(patches), -1) @ self._kernel
        tokens = np.vstack([self._class_token, tokens + self._positions_for(rows, columns)[chosen]])
        (encoded,) = self._session.run(None, {"tokens": tokens[None]})
        features: Floats = encoded[0, 1:]
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        return features

    def _positions_for(self, rows: int, columns: int) -> Floats:
        if (rows, columns) not in self._positions:
            planes = [
                cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_CUBIC)
                for plane in self._trained_positions.transpose(2, 0, 1)
            ]
            self._positions[rows, columns] = np.stack(planes, axis=2) + self._bias
        return self._positions[rows, columns]


class _GraphBuilder:
    def __init__(self, file: Any, quantised: bool) -> None:
        self._tensor = file.get_tensor
        self._quantised = quantised
        self._nodes: list[Any] = []
        self._constants: list[TensorProto] = []

    def build(self) -> bytes:
        tokens = "tokens"
        for block in range(_BLOCKS):
            tokens = self._block(tokens, f"encoder.layer.{block}")
        ends = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "count", WIDTH])]
            for name in ("tokens", self._norm(tokens, "layernorm"))
        ]
        graph = helper.make_graph(self._nodes, "dinov2", ends[0], ends[1], self._constants)
        operators = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=operators, ir_version=8)
        return bytes(model.SerializeToString())

    def _block(self, tokens: str, name: str) -> str:
        normal = self._norm(tokens, f"{name}.norm1")
        parts = [
            self._linear(normal, f"{name}.attention.attention.{part}")
            for part in ("query", "key", "value")
        ]
        mixed = self._node("com.microsoft.MultiHeadAttention", *parts, num_heads=_HEADS)
        mixed = self._linear(mixed, f"{name}.attention.output.dense", f"{name}.layer_scale1")
        tokens = self._node("Add", tokens, mixed)
        hidden = self._linear(self._norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
        hidden = self._node("com.microsoft.Gelu", hidden)
        hidden = self._linear(hidden, f"{name}.mlp.fc2", f"{name}.layer_scale2")
        return self._node("Add", tokens, hidden)

    def _norm(self, tokens: str, name: str) -> str:
        weight, bias = self._tensor(f"{name}.weight"), self._tensor(f"{name}.bias")
        return self._node("LayerNormalization", tokens, weight, bias, epsilon=1e-6)

    def _linear(self, tokens: str, name: str, scale: str | None = None) -> str:
        gain = self._tensor(f"{scale}.lambda1") if scale else np.float32(1)
        weight, bias = self._tensor(f"{name}.weight").T * gain, self._tensor(f"{name}.bias") * gain
        if not self._quantised:
            return self._node("Add", self._node("MatMul", tokens, weight), bias)
        step = np.maximum(np.abs(weight).max(axis=0), 1e-12) / np.float32(_LARGEST_WEIGHT)
        whole = np.rint(weight / step).astype(np.int8)
        return self._node("com.microsoft.DynamicQuantizeMatMul", tokens, whole, step, "", bias)

    def _node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(value, f"c{len(self._constants)}"))
            names.append(value if isinstance(value, str) else self._constants[-1].name)
        domain, _, kind = operator.rpartition(".")
        output = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output
