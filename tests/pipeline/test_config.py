"""Each stage uses the config passed to its pipeline, and other pipelines are unaffected."""

from helpers.synthetic import FRAME_RATE, make_disc_mask, render_frames, render_seabed
from uw_recon_ros import Source
from uw_recon_ros.pipeline import PipelineConfig
from uw_recon_ros.pipeline.inpainting import InpaintingConfig
from uw_recon_ros.pipeline.inpainting.temporal_fill import TemporalFillConfig
from uw_recon_ros.pipeline.navigation import NavigationConfig
from uw_recon_ros.pipeline.occlusion import OcclusionConfig
from uw_recon_ros.pipeline.occlusion.scheduler import SchedulerConfig
from uw_recon_ros.pipeline.occlusion.tracker import TrackerConfig
from uw_recon_ros.pipeline.occlusion.tracking_job import TrackingConfig
from uw_recon_ros.pipeline.restoration import RestorationConfig
from uw_recon_ros.pipeline.restoration.strength import ContrastBoostConfig


def test_zero_contrast_boost_lowers_the_contrast_at_strength_2(make_pipeline):
    boost = ContrastBoostConfig(boost_range=(0, 0))
    config = PipelineConfig(restoration=RestorationConfig(contrast_boost=boost))
    actual = make_pipeline(strength=2, config=config).restore(render_seabed())
    assert actual.std() < make_pipeline(strength=2).restore(render_seabed()).std()


def test_unreachable_body_fraction_masks_no_fish(make_pipeline):
    scheduler = SchedulerConfig(TrackingConfig(tracker=TrackerConfig(min_body_fraction=2)))
    custom_config = PipelineConfig(occlusion=OcclusionConfig(scheduler=scheduler))
    for config, expected in ((custom_config, False), (None, True)):
        pipeline = make_pipeline(occluders="fish", config=config)
        for index, frame in enumerate(render_frames(40)[:12]):
            result = pipeline.process(frame.camera, index / FRAME_RATE)
        assert bool(result.regions) == expected


def test_negative_error_threshold_rejects_every_keyframe(make_pipeline):
    temporal_fill = TemporalFillConfig(noise_level=-1)
    custom_config = PipelineConfig(inpainting=InpaintingConfig(temporal_fill=temporal_fill))
    raw = render_seabed()
    for config, expected in ((custom_config, Source.NETWORK), (None, Source.MEMORY)):
        pipeline = make_pipeline(occluders=(), config=config)
        pipeline.process(raw, 0)
        result = pipeline.process(raw, 1 / FRAME_RATE, make_disc_mask(raw, (240, 170), 30))
        assert result.source[170, 240] == expected


def test_higher_target_intensity_brightens_the_navigation_image(make_pipeline):
    config = PipelineConfig(navigation=NavigationConfig(target_intensity=200))
    actual = make_pipeline(config=config).process(render_seabed()).navigation
    assert actual.mean() > make_pipeline().process(render_seabed()).navigation.mean() + 10
