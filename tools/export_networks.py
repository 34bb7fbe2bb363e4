"""Export the networks of `evgram/sources/modules.py` as the ONNX graphs in `evgram/models`.

    python tools/export_networks.py

The graphs hold no weights. Run this after changing a network. It needs the extras deep and dev.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxscript.optimizer import remove_unused_nodes
from safetensors.numpy import load_file

from evgram.sources.dinov2 import BACKBONE, GRAPHS, download, for_graph
from evgram.sources.modules import Decoder, Features
from evgram.sources.things import CELLS

RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
HEADS, POSITIONS = 6, 37  # DINOv2's heads of attention, and the side of its grid of positions


def export(network: torch.nn.Module, **inputs: torch.Tensor) -> onnx.ModelProto:
    """The network's graph for inputs of any count and size, with each weight under its name."""
    shapes = dict.fromkeys(inputs, dict.fromkeys(range(3), torch.export.Dim.DYNAMIC))
    settings: dict[str, Any] = {"dynamic_shapes": shapes, "opset_version": 23, "verbose": False}
    proto = torch.onnx.export(network, kwargs=inputs, **settings).model_proto
    for part in proto, proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output:
        part.ClearField("metadata_props")  # they hold paths
    proto.graph.ClearField("value_info")
    return proto


def backbone() -> onnx.ModelProto:
    """DINOv2, which takes the weights of `for_graph` when it is loaded."""
    model = export(Features(BACKBONE), tiles=torch.zeros(2, 56, 70, 3, dtype=torch.uint8))
    graph, checkpoint = model.graph, load_file(download())
    weights = for_graph(checkpoint)
    # transformers renames the weights and the export transposes them, so they are known by value.
    by_value = {(x.T if x.ndim == 2 else x).tobytes(): name for name, x in checkpoint.items()}
    names = {x.name: by_value[x.raw_data] for x in graph.initializer if x.raw_data in by_value}
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        if node.op_type == "MatMul" and (scale := f"{node.input[1]}.scale") in weights:
            node.op_type, node.domain = "DynamicQuantizeMatMul", RUNTIME
            node.input.append(scale)

    def elsewhere(name: str, x: np.ndarray) -> onnx.TensorProto:
        kind, place = helper.np_dtype_to_tensor_dtype(x.dtype), {"key": "location", "value": "-"}
        where = {"data_location": onnx.TensorProto.EXTERNAL, "external_data": [place]}
        return onnx.TensorProto(name=name, dims=x.shape, data_type=kind, **where)

    held = [one for one in graph.initializer if one.name not in names]
    held += [elsewhere(name, x) for name, x in weights.items()]
    nodes = [*quicker(graph)]
    graph.CopyFrom(helper.make_graph(nodes, "dinov2-small", graph.input, graph.output, held))
    model.opset_import.append(helper.make_opsetid(RUNTIME, 1))
    remove_unused_nodes(model)
    return model


def quicker(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The nodes, with attention fused, and with the positions scaled by two small matrices."""
    makers, make = {node.output[0]: node for node in graph.node}, helper.make_node

    def before(name: str, steps: int) -> onnx.NodeProto:
        return before(makers[name].input[0], steps - 1) if steps else makers[name]

    def kinds(name: str, count: int) -> list[str]:
        node = makers.get(name)
        return [node.op_type, *kinds(node.input[0], count - 1)] if node and count else []

    def constant(name: str, value: np.ndarray) -> onnx.NodeProto:
        return make("Constant", [], [name], value=numpy_helper.from_array(value))

    for node in graph.node:
        result = node.output[0]
        if node.op_type == "Resize":  # it is slow on many channels, and linear along each side
            settings = {one.name: helper.get_attribute_value(one) for one in node.attribute}
            yield constant("eye", np.eye(POSITIONS, dtype=np.float32)[None, None])
            for side, axis in ("down", 2), ("along", 3):
                yield constant(f"{side}.most", np.array([1, 1, *[POSITIONS] * 2]))
                yield constant(f"{side}.axis", np.arange(4) == axis)
                yield make(
                    "Where", [f"{side}.axis", node.input[3], f"{side}.most"], [f"{side}.size"]
                )
                yield make("Resize", ["eye", "", "", f"{side}.size"], [side], **settings)
            yield make("MatMul", ["down", node.input[0]], ["rows"])
            yield make("MatMul", ["rows", "along"], [result])
        elif kinds(result, 4) == ["Reshape", "Transpose", "Reshape", "Attention"]:
            heads = (before(name, 2).output[0] for name in before(result, 3).input[:3])
            yield make("MultiHeadAttention", heads, [result], domain=RUNTIME, num_heads=HEADS)
        else:
            yield node


def decoder() -> onnx.ModelProto:
    """`Decoder`, which takes weights of any sizes as inputs."""
    network = Decoder(20, 12, 10, 9).eval()
    network.mean.uniform_(), network.spread.uniform_()  # equal ones would be merged
    tokens = torch.zeros(2, 5, 6, 20, dtype=torch.int8)
    pixels = torch.zeros(2, 10 * CELLS, 12 * CELLS, 3, dtype=torch.uint8)
    model = export(network, tokens=tokens, pixels=pixels)
    graph, layers = model.graph, network.layers()

    def any_size(name: str, kind: int, rank: int = 4) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, [None] * rank)

    inputs = [any_size(one.name, one.type.tensor_type.elem_type) for one in graph.input]
    inputs += [any_size(name, onnx.TensorProto.FLOAT, x.ndim) for name, x in layers.items()]
    outputs = [any_size(graph.output[0].name, onnx.TensorProto.FLOAT)]
    constants = [one for one in graph.initializer if one.name not in layers]
    graph.CopyFrom(helper.make_graph(graph.node, "decoder", inputs, outputs, constants))
    return model


if __name__ == "__main__":
    for made in backbone(), decoder():
        (GRAPHS / f"{made.graph.name}.onnx").write_bytes(made.SerializeToString())
