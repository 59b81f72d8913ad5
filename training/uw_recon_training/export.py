"""Export of checkpoints to a bundle for `models:=`, and of a bundle to ONNX files."""

import hashlib
import logging
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save

from uw_recon_ros.backends.openvino_backend import OpenVinoEngine
from uw_recon_ros.backends.openvino_graph import load_model, ov, trace_graph
from uw_recon_ros.backends.validation import (
    MEAN_TOLERANCE,
    check_engine,
    compute_output_error,
    make_example_inputs,
    wrap_module,
)
from uw_recon_ros.errors import InputError
from uw_recon_ros.models import NETWORKS, Bundle, ModelSpec, write_bundle
from uw_recon_ros.utils.filesystem import write_atomic

from .checkpoints import EMA_GROUP, Checkpoint
from .trainer import BEST_CHECKPOINT

ONNX_OPSET = 18
ONNX_OUTPUTS = {"restorer": ["matrix", "field"], "detector": ["logits"], "inpainter": ["picture"]}
MAX_FP16_ERROR = MEAN_TOLERANCE / 5


def serialize_fp16(name: str, state_dict: Mapping[str, torch.Tensor]) -> bytes:
    """Return the state of the network `name` as an fp16 safetensors file."""
    tensors = {key: x.half() if x.is_floating_point() else x for key, x in state_dict.items()}
    if not all(x.isfinite().all() for x in tensors.values()):
        raise InputError(f"the {name}'s weights are not finite in fp16")
    return save({key: x.detach().cpu().contiguous() for key, x in tensors.items()})


def convert_checkpoint(checkpoint: Checkpoint) -> tuple[ModelSpec, bytes]:
    """Return the manifest entry and the fp16 weights file of a checkpoint's EMA network."""
    config, scores = checkpoint.config, checkpoint.metadata.get("scores", {})
    weights = serialize_fp16(config.task, checkpoint.groups[EMA_GROUP])
    dataset_names = ", ".join(Path(path).name for path in config.data_paths)
    scores = {f"validation_{name}": round(score, 4) for name, score in scores.items()}
    checksum = compute_checksum(weights)
    return ModelSpec(config.network, config.input_size, checksum, dataset_names, scores), weights


def compute_checksum(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


def export_bundle(
    runs: Sequence[Path], output_directory: Path, base_directory: Path
) -> dict[str, float]:
    """Write a bundle, and return the fp16 output error of each network from `runs`.

    The other networks are copied from the bundle in `base_directory`.
    """
    checkpoints: dict[str, Checkpoint] = {}
    for run in runs:
        checkpoint = Checkpoint.load(run / BEST_CHECKPOINT if run.is_dir() else run)
        task = checkpoint.config.task
        if task in checkpoints:
            raise InputError(f"{run} is a second run of the {task}; expected one run per network")
        checkpoints[task] = checkpoint
    networks = {name: convert_checkpoint(checkpoint) for name, checkpoint in checkpoints.items()}
    errors = {name: check_fp16_error(checkpoints[name], *networks[name]) for name in networks}
    write_validated_bundle(output_directory, networks, Bundle(base_directory))
    return errors


def write_validated_bundle(
    output_directory: Path, replacements: Mapping[str, tuple[ModelSpec, bytes]], base: Bundle
) -> None:
    """Write `base` with the networks in `replacements` substituted.

    `output_directory` is modified only after each newly traced graph has passed validation.
    """
    networks = {name: (base.specs[name], base.read_weights(name)) for name in NETWORKS}
    for name, (spec, weights) in replacements.items():
        networks[name] = replace(spec, sha256=compute_checksum(weights)), weights
    graphs = {
        name: graph
        for name in NETWORKS
        if name not in replacements and (graph := base.read_graph(name))
    }
    untraced = [name for name in NETWORKS if name not in graphs]
    with tempfile.TemporaryDirectory() as staging_directory:
        write_bundle(Path(staging_directory), networks)
        graphs |= {name: trace_graph(Bundle(staging_directory), name) for name in untraced}
        write_bundle(Path(staging_directory), networks, graphs)
        bundle = Bundle(staging_directory)
        for name in untraced:
            check_openvino_model(bundle, name, load_model(bundle, name))
    write_bundle(output_directory, networks, graphs)


def check_fp16_error(checkpoint: Checkpoint, spec: ModelSpec, fp16_weights: bytes) -> float:
    """Return the output error due to fp16 weights. Raise InputError above MAX_FP16_ERROR."""
    name, rounded_network = checkpoint.config.task, checkpoint.build_network()
    rounded_network.load_state_dict(load(fp16_weights))
    inputs = make_example_inputs(name, spec).values()
    outputs = (wrap_module(x)(*inputs) for x in (rounded_network, checkpoint.build_network()))
    error = compute_output_error(name, *outputs)
    if not error <= MAX_FP16_ERROR:
        raise InputError(
            f"the {name}'s fp16 output differs from its checkpoint's by {error:.3g}; "
            f"expected at most {MAX_FP16_ERROR:.3g}"
        )
    return error


def check_openvino_model(bundle: Bundle, name: str, model: Any) -> None:
    compiled = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    check_engine(bundle, name, OpenVinoEngine(compiled))


def export_onnx(bundle: Bundle) -> list[Path]:
    """Write one self-contained fp32 file per network to the bundle directory; return the paths."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is missing
    paths = []
    for name in NETWORKS:
        inputs = make_example_inputs(name, bundle.specs[name])
        output_names, dynamic_shapes = ONNX_OUTPUTS[name], None
        if name == "restorer" and bundle.is_image_to_image:
            output_names, dynamic_shapes = ["picture"], [{2: "height", 3: "width"}]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # raised by the exporter's internals
            program = torch.onnx.export(
                bundle.load_network(name),
                tuple(map(torch.from_numpy, inputs.values())),
                input_names=list(inputs),
                output_names=output_names,
                dynamic_shapes=dynamic_shapes,
                opset_version=ONNX_OPSET,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, which contain local paths
        data = program.model_proto.SerializeToString()
        check_openvino_model(bundle, name, ov.Core().read_model(data))
        paths.append(bundle.directory / f"{name}.onnx")
        write_atomic(paths[-1], data)
    return paths
