import shutil

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from helpers.synthetic import ROOT
from uw_recon_ros.backends.validation import compute_reference_outputs, make_example_inputs
from uw_recon_ros.models import DEFAULT_BUNDLE, Bundle
from uw_recon_training.export import export_onnx


@pytest.fixture(scope="module")
def onnx_directory(tmp_path_factory):
    directory = shutil.copytree(DEFAULT_BUNDLE, tmp_path_factory.mktemp("onnx") / "models")
    export_onnx(Bundle(directory))
    return directory


@pytest.mark.parametrize(
    ("name", "input_names", "output_names"),
    [
        ("restorer", ["image"], ["matrix", "field"]),
        ("detector", ["image", "change"], ["logits"]),
        ("inpainter", ["image", "hole"], ["picture"]),
    ],
)
def test_file_is_valid_onnx_with_the_documented_names(
    onnx_directory, name, input_names, output_names
):
    model = onnx.load(onnx_directory / f"{name}.onnx")
    onnx.checker.check_model(model)
    assert [x.name for x in model.graph.input] == input_names
    assert [x.name for x in model.graph.output] == output_names
    assert bytes(ROOT) not in model.SerializeToString()


@pytest.mark.filterwarnings("ignore:overflow")  # in the branch that ONNX's sigmoid discards
def test_restorer_outputs_match_torch(onnx_directory):
    inputs = make_example_inputs("restorer", Bundle().specs["restorer"])
    actual_outputs = ReferenceEvaluator(str(onnx_directory / "restorer.onnx")).run(None, inputs)
    expected_outputs = compute_reference_outputs(Bundle(), "restorer", inputs)
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert np.allclose(actual, expected, atol=1e-4)
