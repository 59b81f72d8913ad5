"""Compiles each request in argv's JSON, and prints the plans' metadata as JSON."""

import json
import sys

import tensorrt

from uw_recon_ros.backends.tensorrt_builder import COMPILERS


def describe_tensors(tensors):
    return {x.name: [x.dtype.name, list(x.shape)] for x in tensors}


def compile_and_describe(compiler, *arguments):
    plan = COMPILERS[compiler](*arguments)
    network = tensorrt.compiled_networks.pop()
    layers = map(network.get_layer, range(network.num_layers))
    mean_layers = (x for x in layers if x.type == tensorrt.LayerType.REDUCE and "mean" in x.name)
    return {
        "byte_count": len(plan),
        "inputs": describe_tensors(map(network.get_input, range(network.num_inputs))),
        "outputs": describe_tensors(map(network.get_output, range(network.num_outputs))),
        "mean_dtypes": sorted({layer.get_input(0).dtype.name for layer in mean_layers}),
    }


print(json.dumps([compile_and_describe(*request) for request in json.loads(sys.argv[1])]))
