"""The inpainting stage: network fills, keyframe fills, and the source of each pixel."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.synthetic import (
    FRAME_RATE,
    compute_mean_abs_error,
    compute_psnr,
    make_disc_mask,
    render_frames,
    render_seabed,
    render_seabed_with_fish,
)
from uw_recon_ros import InputError, Pipeline, Source
from uw_recon_ros.backends import FrameBuffer
from uw_recon_ros.pipeline.inpainting.crops import MAX_CROPS, select_crops
from uw_recon_ros.pipeline.types import MAX_REGIONS
from uw_recon_ros.settings import Settings
from uw_recon_ros.utils.image_ops import dilate_mask, from_float32, to_float32
from uw_recon_training.data.synthetic import structures


def overwrite_masked_pixels(image, mask):
    return np.where(mask[..., None] > 0, np.uint8(image.mean((0, 1))), image)


def test_fish_are_detected_and_inpainted_completely(make_pipeline):
    (rendered,) = render_frames(1, (640, 360), seed=3)
    result = make_pipeline().process(rendered.camera)
    label_count, labels = cv2.connectedComponents(rendered.fish.view(np.uint8))
    fish_masks = [labels == label for label in range(1, label_count)]
    detected = [mask for mask in fish_masks if (result.mask[mask] > 0).mean() > 0.5]
    assert np.sum(detected) > 0.7 * rendered.fish.sum()
    assert (result.source == Source.NETWORK)[np.any(detected, 0)].mean() > 0.97
    assert {region.label for region in result.regions} == {"fish"}
    expected = make_pipeline().restore(rendered.background)[rendered.fish]
    assert (
        compute_psnr(result.inpainted[rendered.fish], expected)
        > compute_psnr(result.restored[rendered.fish], expected) + 2
    )


def test_source_marks_every_modified_pixel(make_pipeline):
    pipeline = make_pipeline()
    for index, rendered in enumerate(render_frames(40)[:12]):
        result = pipeline.process(rendered.camera, index / FRAME_RATE)
        if result.source is None:
            assert index < 7  # the tracker must first confirm the motion
            continue
        assert not (result.inpainted != result.restored)[result.source == Source.CAMERA].any()
        assert result.source[result.mask > 0].all()


def test_frame_without_occluders_has_no_inpainted_output(make_pipeline):
    for result in (
        make_pipeline().process(render_seabed()),
        make_pipeline(occluders=()).process(render_seabed_with_fish()),
    ):
        assert (result.inpainted, result.source, result.regions) == (None, None, ())
        assert not result.mask.any()


@pytest.mark.parametrize(
    "draw_structure", dict.fromkeys(structures.TRAINING_RENDERERS + structures.HELD_OUT_RENDERERS)
)
def test_artificial_structures_are_not_masked(make_pipeline, draw_structure):
    rng, masked_fractions = np.random.default_rng(1), []
    for _ in range(24):
        canvas = to_float32(render_seabed()[..., ::-1])
        structure = structures.add_structure(canvas, rng, draw_structure) > 0.5
        mask = make_pipeline().process(from_float32(canvas[..., ::-1], render_seabed())).mask
        masked_fractions.append((mask > 0)[structure].sum() / max(structure.sum(), 1))
    assert np.mean(masked_fractions) < 0.05


def test_external_mask_is_filled_exactly_and_its_pixels_are_not_read(make_pipeline):
    raw, pipeline = render_seabed(), make_pipeline(occluders=())
    mask = make_disc_mask(raw, (200, 140), 30)
    (restored,) = pipeline.restore_group([raw])
    first, second = (
        pipeline.remove_occluders(restored._replace(buffer=FrameBuffer(x)), mask)
        for x in (raw, overwrite_masked_pixels(raw, mask))
    )
    assert np.array_equal(first.source > 0, mask > 0)
    assert np.array_equal(first.inpainted, second.inpainted)
    assert [(region.label, region.box) for region in first.regions] == [
        ("external", (170, 110, 61, 61))
    ]


def test_fill_has_texture_and_no_visible_seam(make_pipeline):
    raw = render_seabed((1280, 720))
    mask = make_disc_mask(raw, (600, 400), 90)
    result = make_pipeline(occluders=()).process(overwrite_masked_pixels(raw, mask), mask=mask)
    expected_detail, actual_detail = (
        np.abs(cv2.Laplacian(x, cv2.CV_32F)).mean(2)
        for x in (make_pipeline().restore(raw), result.inpainted)
    )
    seam, interior = (dilate_mask(mask, 1) & dilate_mask(~mask, 1)) > 0, dilate_mask(~mask, 4) == 0
    assert actual_detail[seam].mean() < 2 * expected_detail[seam].mean()
    assert actual_detail[interior].mean() > 0.3 * expected_detail[interior].mean()


def test_protected_pixels_are_not_inpainted(make_pipeline, tmp_path):
    hull_mask = np.zeros((135, 240), np.uint8)  # half of the frame's resolution
    hull_mask[:, :120] = 255
    cv2.imwrite(str(tmp_path / "hull.png"), hull_mask)
    pipeline = make_pipeline(protect_mask=tmp_path / "hull.png")
    result = pipeline.process(
        render_seabed_with_fish(), mask=make_disc_mask(render_seabed(), (240, 135), 40)
    )
    assert np.array_equal(result.inpainted[:, :240], result.restored[:, :240])
    assert set(np.unique(result.source[:, :240])) == {Source.CAMERA, Source.UNFILLED}
    assert (result.source[:, 240:] == Source.NETWORK).any()


def test_blocked_frame_is_not_inpainted(make_pipeline):
    mask = make_disc_mask(render_seabed(), (240, 135), 190)
    result = make_pipeline().process(render_seabed(), mask=mask)
    assert result.blocked
    assert np.array_equal(result.inpainted, result.restored)
    assert np.array_equal(result.source, np.where(result.mask, Source.UNFILLED, 0))


def test_region_count_is_limited_but_all_regions_are_filled(make_pipeline):
    mask = np.zeros((270, 480), np.uint8)
    mask[::6, ::6] = 1
    result = make_pipeline(occluders=()).process(render_seabed(), mask=mask)
    assert len(result.regions) == MAX_REGIONS
    assert (result.source[::6, ::6] == Source.NETWORK).all()


def test_mask_of_a_different_size_is_rejected(make_pipeline):
    with pytest.raises(InputError, match="shape"):
        make_pipeline().process(render_seabed(), mask=np.ones((4, 4)))


@given(st.integers(1, 900), st.integers(1, 900), st.integers(0, 999))
def test_at_most_max_crops_cover_any_hole(width, height, seed):
    rng, hole = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for x, y, radius in rng.integers(0, (width, height, 40), (rng.integers(1, 20), 3)).tolist():
        cv2.circle(hole, (x, y), radius, 255, -1)
    crops = select_crops(hole, 128)
    for crop in crops:
        outside_input = np.ones_like(hole)
        outside_input[crop.input_roi] = 0
        assert not outside_input[crop.output_roi].any()
        hole[crop.output_roi] = 0
    assert len(crops) <= MAX_CROPS
    assert not hole.any()


def test_crop_output_excludes_an_adjacent_hole():
    hole = np.zeros((700, 900), np.uint8)
    hole[150:550, 150:550] = hole[330:370, 620:870] = 255
    widths = [hole[crop.output_roi].any(0).sum() for crop in select_crops(hole, 128)]
    assert sorted(widths) == [250, 400]


def process_moving_hole(pipeline, stamps, frames=None):
    """Move a hole across the seabed. Return the last result and its ground-truth background."""
    for index, (stamp, rendered) in enumerate(
        zip(stamps, frames or render_frames(40), strict=False)
    ):
        mask = make_disc_mask(rendered.background, (60 + 14 * index, 140), 35)
        result = pipeline.process(overwrite_masked_pixels(rendered.background, mask), stamp, mask)
    return result, rendered.background


def test_keyframe_fill_outperforms_telea_inpainting(make_pipeline):
    result, background = process_moving_hole(
        make_pipeline(occluders=()), np.arange(15) / FRAME_RATE
    )
    hole, expected = result.mask > 0, make_pipeline().restore(background)
    telea = cv2.inpaint(result.restored, result.mask, 3, cv2.INPAINT_TELEA)
    assert (result.source[hole] == Source.MEMORY).mean() > 0.98
    assert (
        compute_psnr(result.inpainted[hole], expected[hole])
        > compute_psnr(telea[hole], expected[hole]) + 6
    )


@pytest.mark.parametrize("last_stamp", [0.0, 60.0, None])
def test_stamp_discontinuity_discards_keyframes(make_pipeline, last_stamp):
    result, _ = process_moving_hole(
        make_pipeline(occluders=()), [*(1 + np.arange(6) / FRAME_RATE), last_stamp]
    )
    assert set(np.unique(result.source)) == {Source.CAMERA, Source.NETWORK}


def test_skipping_a_frame_in_fill_holes_discards_keyframes(make_pipeline):
    pipeline = make_pipeline(occluders=())
    assert Source.MEMORY in process_moving_hole(pipeline, np.arange(4) / FRAME_RATE)[0].source
    for index in (4, 5):
        raw = render_frames(40)[index].background
        (restored,) = pipeline.restore_group([raw], index / FRAME_RATE)
        occlusion_result = pipeline.find_occluders(restored, make_disc_mask(raw, (300, 99), 20))
    assert Source.MEMORY not in pipeline.fill_holes(occlusion_result).source


def test_size_change_or_reset_discards_keyframes(make_pipeline):
    for size, reset in (((482, 270), False), ((480, 270), True)):
        pipeline = make_pipeline(occluders=())
        process_moving_hole(pipeline, np.arange(4) / FRAME_RATE)
        if reset:
            pipeline.reset()
        raw = cv2.resize(render_frames(40)[4].background, size)
        assert (
            Source.MEMORY
            not in pipeline.process(raw, 4 / FRAME_RATE, make_disc_mask(raw, (300, 99), 20)).source
        )


def test_synthesized_pixels_keep_their_source_and_keyframes_expire(make_pipeline):
    pipeline, raw = make_pipeline(occluders=(), max_memory_age=0.3), render_seabed()
    permanent_mask = make_disc_mask(raw, (100, 100), 25)
    delayed_mask = make_disc_mask(raw, (350, 150), 25)
    pipeline.process(raw, 0, permanent_mask)
    for stamp, from_keyframe in ((0.1, True), (0.2, True), (0.4, False), (0.5, False)):
        source = pipeline.process(raw, stamp, permanent_mask | delayed_mask).source
        assert (source[permanent_mask > 0] == Source.NETWORK).all()
        expected = Source.MEMORY if from_keyframe else Source.NETWORK
        assert (source[delayed_mask > 0] == expected).all()


@pytest.mark.parametrize("encode", [np.asarray, lambda x: np.uint16(257) * x[..., 1]])
def test_hole_at_the_frame_border_gets_texture_without_streaks(make_pipeline, encode):
    pipelines, detail_ratios = [make_pipeline(occluders=()) for _ in range(2)], []
    mask = np.zeros((270, 480), np.uint8)
    mask[100:150, :70] = mask[100:150, -70:] = 255
    for index, rendered in enumerate(render_frames(30)):
        expected = encode(rendered.background)
        first, second = (
            pipeline.remove_occluders(
                pipeline.restore_group([expected], index / FRAME_RATE)[0]._replace(
                    buffer=FrameBuffer(image)
                ),
                mask,
            )
            for pipeline, image in zip(
                pipelines, (expected, cv2.copyTo(expected, ~mask)), strict=True
            )
        )
        synthesized = first.source == Source.NETWORK
        assert np.array_equal(first.inpainted[synthesized], second.inpainted[synthesized])
        actual_detail, expected_detail = (
            np.abs(cv2.Laplacian(x, cv2.CV_32F)) for x in (first.inpainted, expected)
        )
        detail_ratios.append(
            actual_detail[synthesized].mean() / expected_detail[synthesized].mean()
        )
    assert 0.25 < min(detail_ratios) <= max(detail_ratios) < 1


def test_propagated_patch_does_not_flicker(make_pipeline):
    pipeline, raw = make_pipeline(occluders=()), render_seabed()
    pipeline.process(raw, 0, make_disc_mask(raw, (200, 140), 40))
    first = pipeline.process(raw, 0.04, make_disc_mask(raw, (200, 140), 40))
    second = pipeline.process(raw, 0.08, make_disc_mask(raw, (200, 140), 40))
    interior = make_disc_mask(raw, (200, 140), 34) > 0
    assert compute_mean_abs_error(first.inpainted[interior], second.inpainted[interior]) < 0.5
    assert (second.source[interior] == Source.NETWORK).all()


def test_zero_max_memory_age_propagates_patches_but_no_observed_pixels(engines, monkeypatch):
    calls, inpaint = [], engines.backend.run_inpainter
    monkeypatch.setattr(
        engines.backend, "run_inpainter", lambda *args: calls.append(1) or inpaint(*args)
    )
    pipeline = Pipeline(engines=engines, occluders=(), max_memory_age=0, strength=0)
    for index in range(12):
        raw = render_seabed()
        raw[130:150, 238:242] = 0, 0, 255
        hole = make_disc_mask(raw, (188 + 4 * index, 140), 40)
        result = pipeline.process(overwrite_masked_pixels(raw, hole), index / FRAME_RATE, hole)
    assert len(calls) <= 4
    assert Source.MEMORY not in result.source
    marker = np.s_[130:150, 238:242]
    assert compute_mean_abs_error(result.inpainted[marker], render_seabed()[marker]) < 15


def test_keyframe_that_mismatches_the_frame_is_not_used(make_pipeline):
    pipeline, raw = make_pipeline(occluders=()), render_seabed()
    pipeline.process(raw, 0)
    raw[90:190, 190:290] = (30, 200, 230)  # an obstacle that the keyframe does not contain
    assert (
        Source.MEMORY not in pipeline.process(raw, 0.04, make_disc_mask(raw, (240, 140), 20)).source
    )


def test_occluded_marker_is_restored_and_labeled_as_memory(make_pipeline):
    dictionary, raw = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50), render_seabed()
    marker = np.pad(cv2.aruco.generateImageMarker(dictionary, 3, 48), 8, constant_values=255)
    raw[100:164, 200:264] = marker[..., None]
    pipeline, mask = make_pipeline(occluders=()), make_disc_mask(raw, (232, 132), 55)
    pipeline.process(raw, 0)
    result = pipeline.process(overwrite_masked_pixels(raw, mask), 0.04, mask)
    detect_markers = cv2.aruco.ArucoDetector(dictionary).detectMarkers
    marker_counts = [len(detect_markers(image)[0]) for image in (result.restored, result.inpainted)]
    assert marker_counts == [0, 1]
    assert (result.source[100:164, 200:264] == Source.MEMORY).all()


def test_undetected_fish_is_not_copied_from_a_keyframe(make_pipeline):
    pipeline, frames = make_pipeline(), render_frames(20, speed=0, fish_count=2)
    pipeline.process(frames[0].background, 0)
    default_settings = pipeline.settings
    pipeline.configure(Settings(occluders=()))
    pipeline.process(frames[9].camera, 9 / FRAME_RATE)
    pipeline.configure(default_settings)
    for index in range(10, 14):
        result = pipeline.process(frames[index].camera, index / FRAME_RATE)
    fish = frames[13].fish
    expected = make_pipeline().restore(frames[13].background)[fish]
    errors = [
        compute_mean_abs_error(x[fish], expected) for x in (result.inpainted, result.restored)
    ]
    assert errors[0] < 0.5 * errors[1]


def test_max_occlusion_applies_to_the_hole_including_its_margin(make_pipeline):
    reference = make_pipeline(fill_margin=0.05).process(render_seabed_with_fish())
    filled_fraction = (reference.source != Source.CAMERA).mean()
    assert filled_fraction > 1.5 * reference.occluded_share
    for max_occlusion, blocked in ((0.9 * filled_fraction, True), (1.1 * filled_fraction, False)):
        result = make_pipeline(fill_margin=0.05, max_occlusion=max_occlusion).process(
            render_seabed_with_fish()
        )
        assert result.blocked == blocked
        assert (Source.NETWORK in result.source) != blocked


def test_thin_protected_tether_is_never_inpainted(make_pipeline, tmp_path):
    tether_mask = np.zeros((2160, 3840), np.uint8)
    tether_mask[:, 1923] = 255
    cv2.imwrite(str(tmp_path / "tether.png"), tether_mask)
    pipeline = make_pipeline(protect_mask=tmp_path / "tether.png")
    result = pipeline.process(render_seabed(), mask=make_disc_mask(render_seabed(), (240, 135), 40))
    assert (result.source[100:170, 240] == Source.UNFILLED).all()


def test_keyframes_of_different_brightness_blend_without_tile_edges(make_pipeline):
    pipeline, raw = make_pipeline(occluders=(), strength=0), render_seabed((1280, 720))
    hole, image = make_disc_mask(raw, (640, 360), 150), raw.copy()
    image[hole > 0] = 100
    pipeline.process(image, 0)
    image[hole > 0] = 124  # only the hole's left half is visible in the newer keyframe
    pipeline.process(image, 0.1, hole * (np.arange(1280) > 640))
    row = pipeline.process(image, 0.2, hole).inpainted[360, 560:720, 1].astype(int)
    assert row[0] - row[-1] > 15
    assert np.abs(np.diff(row)).max() < 10


def test_keyframe_fill_fades_gradually_when_the_keyframe_expires(make_pipeline):
    pipeline, raw = make_pipeline(occluders=(), max_memory_age=0.3), render_seabed()
    hole = make_disc_mask(raw, (240, 170), 45)
    expected = pipeline.process(raw, 0).restored[hole > 0]
    fills = [
        pipeline.process(raw, index / FRAME_RATE, hole).inpainted[hole > 0]
        for index in range(1, 70)
    ]
    max_step = max(map(compute_mean_abs_error, fills, fills[1:]))
    assert compute_mean_abs_error(fills[0], expected) < 1
    assert max_step < 0.5 * compute_mean_abs_error(fills[-1], expected)
