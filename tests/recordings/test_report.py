"""The HTML report, as rendered by a browser."""

import re
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from helpers.image_messages import encode_image
from helpers.recordings import write_bag
from helpers.synthetic import render_seabed_with_fish
from helpers.videos import render_pattern
from uw_recon_ros.backends import FrameBuffer
from uw_recon_ros.pipeline import Result, Source
from uw_recon_ros.recordings.report.html_report import HtmlReport, RunSummary
from uw_recon_ros.recordings.report.statistics import ProcessedFrame, StreamStatistics

MARKUP = "<img src=x onerror=document.title=1>&amp;"
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PHONE_VIEWPORT = {"width": 390, "height": 844}
IMAGE = render_pattern(size=(100, 40))


@pytest.fixture(scope="module")
def page():
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)
        yield browser.new_page(viewport=PHONE_VIEWPORT)


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def make_processed_frame(time, occluded_percent=0, blocked=False):
    source_map = np.zeros(IMAGE.shape[:2], np.uint8)
    source_map[:, :occluded_percent] = Source.UNFILLED if blocked else Source.MEMORY
    inpainting = (IMAGE, source_map) if occluded_percent else (None, None)
    result = Result(
        FrameBuffer(IMAGE),
        source_map,
        *(x if x is None else FrameBuffer(x) for x in inpainting),
        occluded_share=occluded_percent / 100,
        blocked=blocked,
    )
    return ProcessedFrame("", time, IMAGE // 2, result, [0.001, 0.002])


def test_report_renders_offline_and_escapes_names(run_cli, page, tmp_path):
    source = write_bag(tmp_path / "in", ".mcap", cameras=(f"/{MARKUP}",)).rename(tmp_path / MARKUP)
    run_cli("process", source, tmp_path / "out", "--report", "--min-confidence", "0.9")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(report_url := (tmp_path / "out.html").as_uri())
    assert page.title() == page.inner_text("h1") == MARKUP
    assert page.inner_text("h2") == f"/{MARKUP}/image_raw"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.locator("polyline").count() == 7
    page.locator(".slider input").first.fill("20")
    assert "80%" in page.locator(".before").first.evaluate("e => getComputedStyle(e).clipPath")
    assert page.locator(".settings .changed").all_inner_texts() == ["0.9"]
    assert "0:00.5 (frame 5)" in page.inner_text("body")
    assert fits_viewport(page)
    assert ([url for url in requests if not url.startswith("data:")], errors) == ([report_url], [])


def test_report_shows_the_size_and_time_of_occlusions(page, tmp_path):
    report, occlusions = HtmlReport(), {150: (8,), 151: (20,), 700: (5,), 1330: (70, True)}
    for index in range(1500):
        report.add_frame("dive", make_processed_frame(500 + index / 10, *occlusions.get(index, ())))
    report.write(tmp_path / "a.html", RunSummary("dive", "out", "", [], [], "", ("fish",)))
    page.goto((tmp_path / "a.html").as_uri())
    tiles = [text.split("\n")[0] for text in page.locator(".tiles dd").all_inner_texts()]
    assert tiles[:3] == ["3 of 1,500 frames", "1 frame", "0.022%"]
    assert page.locator(".snapshot figcaption").all_inner_texts() == [
        "0:15.1 (frame 151): 20.0% occluded; 20.0% filled",
        "1:10.0 (frame 700): 5.0% occluded; 5.0% filled",
        "2:13.0 (frame 1,330): 70.0% occluded; blocked, so nothing is filled",
    ]
    labels = page.locator(".snapshot").first.locator("span").all_inner_texts()
    assert labels == ["camera", "mask", "◂ restored", "inpainted ▸"]
    chart = page.locator(".chart").first
    assert chart.locator(".x").all_inner_texts() == ["0:00", "1:00", "2:00"]
    assert chart.locator(".y").all_inner_texts() == ["0", "20", "40", "60", "80"]
    vertices = chart.locator("polyline").last.get_attribute("points").split()
    points = [tuple(map(float, vertex.split(","))) for vertex in vertices]
    peak = min(points, key=lambda point: point[1])
    assert peak == pytest.approx((10, 75), abs=0.3)  # 20% at 0:15; the origin is the top left
    occluded_line = chart.locator("polyline").first.get_attribute("points").split()
    occluded_peaks = {vertex.split(",")[1] for vertex in occluded_line}
    assert occluded_peaks == {"100.0", "75.0", "93.8", "12.5"}  # 0%, 20%, 5% and 70%
    assert "a sample of 375 of the 1,500 frames: one in every 4" in page.inner_text("body")
    assert fits_viewport(page)


def test_slider_keeps_its_position_after_back(run_cli, page, tmp_path):
    (tmp_path / "in.png").write_bytes(encode_image(IMAGE, ".png"))
    run_cli("process", tmp_path / "in.png", tmp_path / "out.png", "--report")
    page.goto((tmp_path / "out.png.html").as_uri())
    page.locator(".slider input").last.fill("20")
    page.goto((tmp_path / "in.png").as_uri())
    page.go_back()
    expect(page.locator(".before").last).to_have_css("clip-path", re.compile("80%"))
    assert page.locator(".slider input").last.input_value() == "20"


def test_report_states_that_detection_was_off(run_cli, page, tmp_path):
    source = write_bag(tmp_path / "in", ".mcap")
    output = run_cli("process", source, tmp_path / "out", "--report", "--occluders", "none")
    page.goto((tmp_path / "out.html").as_uri())
    text = page.inner_text("body")
    assert "detection was off" in output
    assert "detection was off (--occluders none)" in text
    assert not re.search(r"No occluder was detected|a sample of|[LC]\*|ΔE", text)


@given(st.lists(st.integers(0, 45), min_size=1, max_size=30))
def test_most_filled_frame_is_pictured(percentages):
    statistics = StreamStatistics()
    for index, percent in enumerate(percentages):
        statistics.add_frame(make_processed_frame(0.4 * index, percent))
    expected = [0.4 * np.argmax(percentages)] if any(percentages) else []
    assert [snapshot.time for snapshot in statistics.worst_frames[:1]] == expected


def test_report_states_that_a_restored_output_is_not_inpainted(run_cli, page, tmp_path):
    (tmp_path / "in.png").write_bytes(encode_image(render_seabed_with_fish(), ".png"))
    run_cli("process", tmp_path / "in.png", tmp_path / "out.png", "--report")
    page.goto((tmp_path / "out.png.html").as_uri())
    assert "nothing removed" in page.inner_text("body")
    assert page.inner_text(".tiles dt") == "Would be filled"
    assert page.inner_text(".snapshot b") == "in.png (image 1)"


def test_statistics_use_bounded_memory():
    statistics, memory_sizes = StreamStatistics(), []
    tracemalloc.start()
    for index in range(1800):
        statistics.add_frame(make_processed_frame(index / 10, index % 40))
        if index in (599, 1799):
            memory_sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert memory_sizes[1] < 1.3 * memory_sizes[0]
