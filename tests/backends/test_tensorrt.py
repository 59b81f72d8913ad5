"""TensorRT's real compiler, with each JetPack's torch-tensorrt and the newest, without a GPU.

`make test` unpacks them with tools/fetch-tensorrt. The plans are built but not run.
"""

import hashlib
import inspect
import json
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import yaml
from safetensors.torch import save

from helpers.synthetic import ROOT
from uw_recon_ros import EngineError
from uw_recon_ros.backends.cuda_operators import OperatorSpec
from uw_recon_ros.backends.tensorrt_builder import build_plan
from uw_recon_ros.backends.validation import make_example_inputs
from uw_recon_ros.models import NETWORKS, Bundle, ModelSpec, write_bundle
from uw_recon_ros.networks import ARCHITECTURES
from uw_recon_ros.utils.fill_plan import PLAN_WIDTH

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the compiler is for x86-64")
SHIM_DIRECTORY = Path(__file__).with_name("no_gpu")
TENSORRT_DIRECTORY = Path(sys.prefix, "tensorrt")
VERSIONS = ("2.8", "2.12", "2.15")
PAPER_NETWORKS = ("restorer", "inpainter")
FRAME_SIZE = (640, 480)  # for the paper's image-to-image restorer


class BuildCase(NamedTuple):
    version: str
    bundle: str
    network: str
    precision: str


# Each network is built in both precisions, and the default bundle with every version in fp16.
CASES = [
    *(BuildCase(version, "default", name, "fp16") for name in NETWORKS for version in VERSIONS),
    BuildCase("2.8", "default", "restorer", "fp32"),
    BuildCase("2.15", "default", "detector", "fp32"),
    BuildCase("2.8", "default", "inpainter", "fp32"),
    BuildCase("2.8", "paper", "restorer", "fp16"),
    BuildCase("2.15", "paper", "restorer", "fp32"),
    BuildCase("2.15", "paper", "inpainter", "fp16"),
    BuildCase("2.8", "paper", "inpainter", "fp32"),
]


class OperatorCase(NamedTuple):
    version: str
    operator: str


FRAME, GRAY_FRAME = (1080, 1920, 3), (1080, 1920, 1)
OPERATOR_SPECS = {
    "downsample": OperatorSpec("downsample", ((160, 90), 255), (FRAME,)),
    "preprocess": OperatorSpec("preprocess", ((640, 360), 255), (FRAME,)),
    "restoration": OperatorSpec("apply_correction", (True, 255), (FRAME, (3, 3), (40, 40, 9))),
    "navigation": OperatorSpec(
        "apply_correction", (False, 255), (GRAY_FRAME, (1, 1), (360, 640, 2))
    ),
    "composite": OperatorSpec(
        "composite",
        ((1920, 1080), (214, 120), 255),
        ((9 * 1080, 1920, 3), FRAME, GRAY_FRAME, (120, 214, PLAN_WIDTH)),
    ),
}
OPERATOR_CASES = [OperatorCase(version, name) for name in OPERATOR_SPECS for version in VERSIONS]


def get_import_paths(version):
    assert (TENSORRT_DIRECTORY / version).is_dir(), "run `make test`, or tools/fetch-tensorrt"
    return [
        str(path)
        for path in (SHIM_DIRECTORY, TENSORRT_DIRECTORY / "compiler", TENSORRT_DIRECTORY / version)
    ]


def make_untrained_network(name):
    preset = ROOT / f"training/uw_recon_training/presets/{name}-paper.yaml"
    config = yaml.safe_load(preset.read_text())
    network = ARCHITECTURES[name](**config["network"]).half()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.02)  # a compiler may prune zero weights
    weights = save(network.state_dict())
    spec = ModelSpec(config["network"], config["size"], hashlib.sha256(weights).hexdigest())
    return spec, weights


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    default_bundle, directory = Bundle(), tmp_path_factory.mktemp("paper")
    detector = default_bundle.specs["detector"], default_bundle.read_weights("detector")
    write_bundle(
        directory,
        {name: make_untrained_network(name) for name in PAPER_NETWORKS} | {"detector": detector},
    )
    return {"default": default_bundle, "paper": Bundle(directory)}


def get_input_size(bundle, network):
    if network == "restorer" and bundle.is_image_to_image:
        return FRAME_SIZE
    return bundle.specs[network].size


@pytest.fixture(scope="module")
def plans(bundles):
    def make_request(case):
        if isinstance(case, OperatorCase):
            return "operator", *OPERATOR_SPECS[case.operator]
        bundle = bundles[case.bundle]
        size = get_input_size(bundle, case.network)
        return "network", str(bundle.directory), case.network, size, case.precision == "fp32"

    def build_plans(version):
        cases = [case for case in CASES + OPERATOR_CASES if case.version == version]
        command = [
            sys.executable,
            SHIM_DIRECTORY / "build.py",
            json.dumps(list(map(make_request, cases))),
        ]
        path = os.pathsep.join(get_import_paths(version) + sys.path)
        output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path})
        return zip(cases, json.loads(output.splitlines()[-1]), strict=True)

    with ThreadPoolExecutor() as pool:
        return {case: plan for pairs in pool.map(build_plans, VERSIONS) for case, plan in pairs}


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_network_builds_into_one_plan_with_the_expected_bindings(bundles, plans, case):
    bundle, plan = bundles[case.bundle], plans[case]
    dtype = "HALF" if case.precision == "fp16" else "FLOAT"
    examples = make_example_inputs(
        case.network, bundle.specs[case.network], get_input_size(bundle, case.network)
    )
    inputs = [torch.from_numpy(x).to("meta") for x in examples.values()]
    outputs = bundle.load_network(case.network).to("meta")(*inputs)
    assert plan["byte_count"] > len(bundle.read_weights(case.network)) / 2
    assert plan["inputs"] == {name: [dtype, list(x.shape)] for name, x in examples.items()}
    assert plan["outputs"] == {f"output{n}": [dtype, list(x.shape)] for n, x in enumerate(outputs)}
    assert plan["mean_dtypes"] == ["FLOAT"]


@pytest.mark.parametrize("case", OPERATOR_CASES, ids="-".join)
def test_operator_builds_into_one_plan_with_the_expected_bindings(plans, case):
    spec, plan = OPERATOR_SPECS[case.operator], plans[case]
    module = spec.create_module().to("meta")
    outputs = module(*(torch.empty(shape, device="meta") for shape in spec.input_shapes))
    inputs = zip(inspect.signature(module.forward).parameters, spec.input_shapes, strict=True)
    assert plan["inputs"] == {name: ["FLOAT", list(shape)] for name, shape in inputs}
    assert plan["outputs"] == {
        f"output{n}": ["FLOAT", list(x.shape)] for n, x in enumerate(outputs)
    }


def test_build_subprocess_returns_a_plan_or_reports_the_cause(bundles, monkeypatch):
    monkeypatch.setattr(sys, "path", get_import_paths("2.15") + sys.path)
    default_bundle = bundles["default"]
    with ThreadPoolExecutor() as pool:
        valid_build = pool.submit(build_plan, default_bundle, "restorer", (32, 32), False)
        invalid_build = pool.submit(build_plan, default_bundle, "inpainter", (96, 32), False)
    assert len(valid_build.result()) > len(default_bundle.read_weights("restorer")) / 2
    with pytest.raises(EngineError, match=r"TensorRT failed to build the inpainter: .*too small"):
        invalid_build.result()
