import re
import subprocess
import sys

import pytest

from helpers.synthetic import ROOT, render_seabed

pytest.importorskip("message_filters", reason="it is part of a ROS install, and has no wheel")


def test_subscriber_example_receives_clear_and_occluded_frames(start_node, tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/navigation.md").read_text(), re.S)
    harness, output_path = start_node().connect_topics("occlusion/mask"), tmp_path / "output.txt"
    namespace = harness.node.get_namespace()
    command = [sys.executable, "-c", program, "--ros-args", "-r", f"__ns:={namespace}"]

    def read_filled_fractions():
        lines = re.findall(r"^\(270, 480\) (\S+)\n", output_path.read_text(), re.M)
        return list(map(float, lines))

    def publish_clear_frame():
        harness.wait_for_message("occlusion/mask", harness.publish_frame(render_seabed()))
        return read_filled_fractions()

    def publish_fish():
        harness.publish_fish_sequence("occlusion/mask")
        return max(read_filled_fractions()) > 0.01

    with output_path.open("w") as output, subprocess.Popen(command, stdout=output) as subscriber:
        try:
            assert set(harness.wait_until(publish_clear_frame, "a clear frame")) == {0}
            assert harness.wait_until(publish_fish, "an occluded frame")
        finally:
            subscriber.kill()
