"""Converting the detectors' masks into holes, full-resolution masks and regions.

The mask marks the occluded pixels. The hole marks the pixels to inpaint.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ...utils.image_ops import Size, dilate_mask, get_size, resize_mask, scale_box
from ..masks import FrameMask, WorkingMask, create_empty_mask
from ..types import MAX_REGIONS, Frame, Region, Track
from .association import compute_box_ious
from .base import OccluderMask
from .motion_classifier import convert_logit_to_probability
from .tracked_frame import PropagatedFrame

FIN_SEARCH_FACTOR = 3  # times `fill_margin`: the radius in which low-confidence pixels join a hole


def add_fill_margin(
    occluder: OccluderMask, tracked: PropagatedFrame | None, fill_margin: float
) -> WorkingMask:
    """Return the hole for `occluder`. `fill_margin` is a fraction of the frame's width.

    The network's contours are imprecise, so its masks are extended by nearby low-confidence pixels,
    such as fins, and then dilated. Other masks are returned unchanged.
    """
    if occluder.logits is None or tracked is None:
        return occluder.mask
    working_size = get_size(occluder.mask)
    working_width, low_res_width = working_size[0], occluder.logits.shape[1]
    detected = cv2.compare(occluder.logits, 0.0, cv2.CMP_GT)
    search_area = dilate_mask(detected, round(FIN_SEARCH_FACTOR * fill_margin * low_res_width))
    extended = detected | search_area & tracked.predicted_low_confidence_mask
    # Dilate mostly at the low resolution, for speed; the final dilation smooths the contour.
    coarse_radius = int(fill_margin * low_res_width)
    dilated = resize_mask(dilate_mask(extended, coarse_radius), working_size) if fill_margin else 0
    fine_radius = round(fill_margin * working_width - coarse_radius * working_width / low_res_width)
    return dilate_mask(occluder.mask | dilated, fine_radius)


def build_full_resolution_masks(
    frame: Frame,
    mask: WorkingMask,
    hole: WorkingMask,
    external_mask: FrameMask | None,
    diver_mask: WorkingMask | None,
) -> tuple[FrameMask, FrameMask]:
    """Return `mask` and `hole` at full resolution, where the user's masks apply pixel-exactly."""
    size, protect_mask = frame.size, frame.get_protect_mask(frame.size)
    mask, hole = (
        resize_mask(x, size) if x.any() else create_empty_mask(size) for x in (mask, hole)
    )
    if protect_mask is not None:
        mask &= ~protect_mask
    if external_mask is not None:
        mask |= external_mask
        if diver_mask is None:
            hole |= external_mask
        else:
            hole |= external_mask & ~resize_mask(diver_mask, size)
    if protect_mask is not None:
        hole &= ~protect_mask
    return mask, hole


def extract_regions(
    label: str, occluder: OccluderMask, frame_size: Size, tracks: Sequence[Track] = ()
) -> list[Region]:
    """Return the MAX_REGIONS largest regions of `occluder`, with boxes scaled to `frame_size`."""
    contours = cv2.findContours(occluder.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    boxes = sorted(map(cv2.boundingRect, contours), key=lambda box: -box[2] * box[3])
    tracks = [track for track in tracks if track.label == label and track.is_masked]
    track_boxes = np.array([track.box for track in tracks])
    mask_size, regions = get_size(occluder.mask), []
    for box in boxes[:MAX_REGIONS]:
        frame_box, confidence = scale_box(box, mask_size, frame_size), 1.0
        if occluder.logits is not None:
            x, y, width, height = scale_box(box, mask_size, get_size(occluder.logits))
            peak_logit = occluder.logits[y : y + height, x : x + width].max()
            confidence = convert_logit_to_probability(peak_logit)
        if tracks and (ious := compute_box_ious(np.array(frame_box), track_boxes)).any():
            track = tracks[ious.argmax()]
            regions.append(Region(label, frame_box, confidence, track.id, track.velocity))
        else:
            regions.append(Region(label, frame_box, confidence))
    return regions
