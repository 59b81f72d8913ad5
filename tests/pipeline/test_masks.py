"""Connected components, and conservative resizing of masks."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from uw_recon_ros.pipeline.masks import ConnectedComponents
from uw_recon_ros.utils.image_ops import resize_mask_conservative


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=15)), st.booleans())
def test_connected_components_match_opencv_and_numpy(mask, as_uint8):
    regions = ConnectedComponents(mask * np.uint8(255) if as_uint8 else mask)
    count, labels = cv2.connectedComponents(np.uint8(mask))
    assert regions.count == count
    values = np.arange(mask.size, dtype=np.float32).reshape(mask.shape)
    for label in range(1, count):
        region = labels == label
        actual_label = regions.labels[region][0]
        assert np.array_equal(regions.to_mask(np.arange(count) == actual_label), 255 * region)
        assert tuple(regions.boxes[actual_label]) == cv2.boundingRect(np.uint8(region))
        assert np.isclose(regions.compute_means(values)[actual_label], values[region].mean())
        assert regions.compute_maxima(values)[actual_label] == values[region].max()
    assert np.array_equal(regions.to_image(np.ones(count)), mask)


@given(st.tuples(*[st.integers(1, 300)] * 4), st.integers(0, 999))
def test_conservative_resize_keeps_every_foreground_pixel(sides, seed):
    (width, height), size = sides[:2], sides[2:]
    mask = np.uint8(255) * (np.random.default_rng(seed).random((height, width)) < 0.01)
    round_trip = resize_mask_conservative(resize_mask_conservative(mask, size), (width, height))
    y, x = np.nonzero(mask)
    assert resize_mask_conservative(mask, size)[y * size[1] // height, x * size[0] // width].all()
    assert round_trip[y, x].all()
    assert round_trip.any() == mask.any()
