import json
import subprocess

import av


def test_demo_writes_a_video_and_masks_the_fish(engines, tmp_path):
    subprocess.run(["uw-recon", "demo", tmp_path, "--seconds", "2"], check=True)
    metrics = json.loads((tmp_path / "timings.json").read_text())
    assert metrics["share of the fish filled"] >= metrics["share of the fish found"] > 0.8
    with av.open(str(tmp_path / "demo.mp4")) as container:
        sizes = [(frame.width, frame.height) for frame in container.decode(video=0)]
    assert sizes == [(1280, 720)] * 50
