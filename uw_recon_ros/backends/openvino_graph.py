"""The graph files of a bundle, which let the CPU backend run without torch.

A graph file is in safetensors format. `xml` and `constants` are the network's OpenVINO IR, with
the weights as inputs so that the bundle stores them only once. `expected0`, `expected1`, ... are
torch's outputs for the reference image. The file contains no code and no paths.
"""

import importlib.util
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ..errors import InputError
from ..models import Bundle
from .validation import compute_reference_outputs, make_example_inputs

# Importing OpenVINO sends telemetry over the network, unless this module fails to import.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402

__all__ = ["load_expected_outputs", "load_model", "ov", "trace_graph"]


def trace_graph(bundle: Bundle, network: str) -> bytes:
    """Trace the network with torch, and return the content of its graph file."""
    import torch

    module = bundle.load_network(network)
    examples = make_example_inputs(network, bundle.specs[network])
    weights = {name: x for name, x in module.state_dict().items() if x.is_floating_point()}
    images = [torch.from_numpy(x) for x in examples.values()]

    class WeightsAsInputs(torch.nn.Module):
        def forward(self, images: list[torch.Tensor], values: list[torch.Tensor]) -> Any:
            state = dict(zip(weights, values, strict=True))
            return torch.func.functional_call(module, state, tuple(images))

    inputs, dynamic_shapes = (images, list(weights.values())), torch.export.ShapesCollection()
    shapes = [list(x.shape) for x in (*images, *weights.values())]
    if network == "restorer" and bundle.is_image_to_image:  # accepts frames of any size
        shapes[0][2:] = -1, -1
        dynamic_shapes[images[0]] = dict.fromkeys((2, 3), torch.export.Dim.AUTO)
    program = torch.export.export(WeightsAsInputs(), inputs, dynamic_shapes=dynamic_shapes)
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.slice.Tensor):
        if len(node.args) == 1:  # torch 2.8 exports `:` as a slice that OpenVINO cannot convert
            node.replace_all_uses_with(node.args[0])
            program.graph.erase_node(node)
    program.graph_module.recompile()
    model = ov.convert_model(program, input=shapes)
    for parameter, name in zip(model.get_parameters()[len(images) :], weights, strict=True):
        parameter.set_friendly_name(name)
    with tempfile.TemporaryDirectory() as directory:
        xml, constants = Path(directory) / "graph.xml", Path(directory) / "graph.bin"
        ov.save_model(model, xml, compress_to_fp16=False)
        tensors = {"xml": np.fromfile(xml, np.uint8), "constants": np.fromfile(constants, np.uint8)}
    tensors["traced_for"] = np.frombuffer(serialize_spec(bundle, network), np.uint8)
    for index, output in enumerate(compute_reference_outputs(bundle, network, examples)):
        tensors[f"expected{index}"] = np.ascontiguousarray(output, np.float16)
    return save(tensors)


def serialize_spec(bundle: Bundle, network: str) -> bytes:
    """Return the manifest values that a graph depends on. It is valid only while they match."""
    spec = bundle.specs[network]
    return json.dumps([spec.settings, spec.size, spec.sha256], sort_keys=True).encode()


def read_stored_graph(bundle: Bundle, network: str) -> dict[str, np.ndarray] | None:
    """Return the graph file's tensors, or None if the graph has to be traced with torch."""
    tensors = load(data) if (data := bundle.read_graph(network)) else None
    if tensors is not None and tensors["traced_for"].tobytes() == serialize_spec(bundle, network):
        return tensors
    check_torch_installed(bundle)
    return None


def load_model(bundle: Bundle, network: str) -> Any:
    """Return the network as an OpenVINO model, with its weights."""
    with translate_graph_errors(bundle, network):
        tensors = read_stored_graph(bundle, network) or load(trace_graph(bundle, network))
        return bind_weights(tensors, load(bundle.read_weights(network)), network)


def load_expected_outputs(bundle: Bundle, network: str) -> Sequence[np.ndarray]:
    """Return torch's fp32 outputs for the reference image."""
    with translate_graph_errors(bundle, network):
        tensors = read_stored_graph(bundle, network)
    if tensors is None:
        inputs = make_example_inputs(network, bundle.specs[network])
        return compute_reference_outputs(bundle, network, inputs)
    names = sorted(name for name in tensors if name.startswith("expected"))
    return [tensors[name].astype(np.float32) for name in names]


@contextmanager
def translate_graph_errors(bundle: Bundle, network: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, LookupError, RuntimeError) as error:
        raise InputError(
            f"the {network}'s graph in {bundle.directory} is invalid: {error}"
        ) from error


def check_torch_installed(bundle: Bundle) -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError(
            f"{bundle.directory} is a format 1 or edited bundle, which requires torch: "
            "pip install torch, or convert it on a machine that has the `train` extra, "
            "with `uw-recon-train export --base OLD --out NEW`"
        )


def bind_weights(
    graph_tensors: dict[str, np.ndarray], weights: dict[str, np.ndarray], network: str
) -> Any:
    """Return the graph as an OpenVINO model, with constants in place of its weight inputs."""
    xml = graph_tensors["xml"].tobytes()
    if not xml.startswith(b"<?xml"):  # OpenVINO also reads formats that can reference other files
        raise RuntimeError("its `xml` tensor is not OpenVINO IR")
    model, image_inputs = ov.Core().read_model(xml, graph_tensors["constants"].tobytes()), []
    for parameter in model.get_parameters():
        if (name := parameter.get_friendly_name()) in weights:
            parameter.output(0).replace(ov.op.Constant(weights[name].astype(np.float32)).output(0))
        else:
            image_inputs.append(parameter)
    return ov.Model(model.get_results(), image_inputs, network)
