"""Startup errors, exceptions, hangs and signals."""

import shutil
import signal

import numpy as np
import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from helpers.node_harness import FRAME_INTERVAL
from helpers.synthetic import make_disc_mask, render_frames, render_seabed
from uw_recon_ros.models import DEFAULT_BUNDLE
from uw_recon_ros.ros.main import EXIT_CANNOT_START
from uw_recon_ros.ros.tools.node_client import make_image_message

# An unpatched build can finish before the diagnostics subscription is matched.
INFINITE_BUILD_PATCH = """
from uw_recon_ros.backends.openvino_graph import ov
original_compile = ov.Core.compile_model
def compile_forever(*args):
    while True:
        original_compile(*args)
ov.Core.compile_model = compile_forever
"""
# Once a frame of 400 pixels has been restored, no network returns.
HANG_PATCH = """
import threading
from uw_recon_ros.backends.openvino_backend import CpuBackend
run_network, apply_correction = CpuBackend._run_network, CpuBackend.apply_correction
is_running = threading.Event()
is_running.set()
def apply_and_hang(self, frame, correction):
    if frame.size[0] == 400:
        is_running.clear()
    return apply_correction(self, frame, correction)
CpuBackend._run_network = lambda *args: is_running.wait() and run_network(*args)
CpuBackend.apply_correction = apply_and_hang
"""
# Frames that are 100 pixels wide trigger the fault.
BACKEND_FAULT_PATCH = """
import time
from uw_recon_ros.backends.openvino_backend import CpuBackend
original_method = CpuBackend.{method}
def inject_fault(self, frame, *args):
    if frame.pixels.shape[1] == 100:
        {statement}
    return original_method(self, frame, *args)
CpuBackend.{method} = inject_fault
"""


@pytest.mark.parametrize(
    ("argument", "expected_error"),
    [
        ("max_occlusion:=7", "max_occlusion must be"),
        ("protect_mask:=~masks/hull.png", "~masks/hull.png"),
        ("protect_masks:=[left=a.png]", "names the camera 'left'"),
        ("cameras:=[front-1]", "cameras must be"),
        ("use_sim_time:=3", "use_sim_time"),
        ("occluders:=[fish,1]", "occluders"),
    ],
)
def test_invalid_parameter_aborts_startup(start_node, argument, expected_error):
    harness = start_node(argument)
    assert harness.process.wait(60) == EXIT_CANNOT_START
    assert expected_error in harness.log
    assert "Traceback" not in harness.log


@pytest.mark.parametrize(
    ("entity", "policy"),
    [("restored/image.publisher", "depth: deep"), ("image_raw.subscription", "reliability: high")],
)
def test_invalid_qos_override_aborts_startup(start_node, tmp_path, entity, policy):
    override = f"qos_overrides./qos/{entity}.{policy}"
    (path := tmp_path / "qos.yaml").write_text(f"/**:\n  ros__parameters:\n    {override}\n")
    harness = start_node("cameras:=[/qos]", f"--params-file={path}")
    assert harness.process.wait(60) == EXIT_CANNOT_START
    assert policy.partition(":")[0] in harness.log
    assert "Traceback" not in harness.log


def test_corrupt_bundle_aborts_startup_and_names_the_file(start_node, tmp_path):
    (path,) = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "models").glob("inpainter-*")
    path.write_bytes(path.read_bytes()[:999])
    harness = start_node(f"models:={path.parent}")
    assert harness.process.wait(60) == EXIT_CANNOT_START
    assert f"{path} is damaged" in harness.log


@pytest.mark.parametrize(
    ("method", "stage"), [("apply_correction", "restoration"), ("run_detector", "detection")]
)
def test_exception_is_reported_and_the_next_frame_is_processed(start_node, method, stage):
    harness = start_node(setup_code=BACKEND_FAULT_PATCH.format(method=method, statement="1 / 0"))
    harness.connect_topics("restored/image", "occlusion/mask")
    header = harness.publish_frame(render_seabed()[:, :100])
    status = harness.wait_for_status(f"{stage} failed: ZeroDivisionError")
    assert status.level == DiagnosticStatus.ERROR
    assert stage == "restoration" or harness.wait_for_message("restored/image", header)
    assert harness.wait_for_message("occlusion/mask", harness.publish_frame(render_seabed()))


def test_detection_hang_is_reported_and_restoration_continues_until_stall_timeout(start_node):
    patch = BACKEND_FAULT_PATCH.format(method="run_detector", statement="time.sleep(999)")
    harness = start_node("stall_timeout:=6", setup_code=patch)
    harness.connect_topics("restored/image", "occlusion/mask")
    harness.publish_frame(render_seabed()[:, :100])
    status = harness.wait_for_status("stalled: detection of one frame has run for")
    assert status.level == DiagnosticStatus.ERROR
    assert harness.wait_for_message("restored/image", harness.publish_frame(render_seabed()))
    assert harness.process.wait(60) not in (0, EXIT_CANNOT_START)
    assert "in inject_fault" in harness.log


def test_frames_keep_coming_while_every_network_hangs(start_node):
    harness = start_node("stall_timeout:=3600", "mask_timeout:=0.9", setup_code=HANG_PATCH)
    mask_publisher = harness.connect_publisher("external_mask")
    harness.connect_topics("navigation/image", "occlusion/mask").subscribe("inpainted/source")
    harness.advance_stamp()
    for frame in render_frames(40)[:25]:
        image = frame.camera[:, :400]
        mask = make_disc_mask(image, (200, 140), 30)
        mask_publisher.publish(make_image_message(mask, harness.stamp + FRAME_INTERVAL))
        header = harness.publish_frame(image, consecutive=True)
        assert harness.wait_for_image("navigation/image", header).shape == mask.shape
    assert np.array_equal(harness.wait_for_image("occlusion/mask", header), mask)
    assert np.array_equal(harness.wait_for_image("inpainted/source", header) > 0, mask > 0)
    harness.wait_for_status("masks lapsed: detection is too slow, so occluders pass through")
    assert harness.get_counter("masks lapsed") > 0


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("is_building", [False, True])
def test_signal_causes_a_clean_exit(start_node, tmp_path, signal_number, is_building):
    if is_building:
        harness = start_node(f"engine_cache:={tmp_path / 'empty'}", setup_code=INFINITE_BUILD_PATCH)
        harness.wait_for_status("starting: building the engine")
    else:
        harness = start_node().connect_topics("restored/image")
    children = psutil.Process(harness.process.pid).children(recursive=True)
    harness.process.send_signal(signal_number)
    assert harness.process.wait(30) == 0
    assert "Traceback" not in harness.log
    assert not psutil.wait_procs(children, 10)[1]
