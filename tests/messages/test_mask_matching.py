from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uw_recon_ros.messages.mask_matching import MaskMatcher

frame_index_sets = st.sets(st.integers(1, 30))


def make_mask_message(stamp, frame_index):
    header = SimpleNamespace(stamp=SimpleNamespace(sec=stamp, nanosec=0))
    return SimpleNamespace(header=header, frame_index=frame_index)


@pytest.mark.parametrize(
    "get_stamp",
    [lambda index: index, lambda _: 0, lambda _: 7, lambda index: index // 3],
    ids=["unique", "zero", "constant", "repeated"],
)
@given(
    masked=frame_index_sets, skipped=frame_index_sets, delay=st.sampled_from([-0.1, 0, 0.1, 0.4])
)
def test_each_frame_gets_its_own_mask_or_none(get_stamp, masked, skipped, delay):
    """Frames arrive at 1 Hz, and each mask `delay` seconds after its frame."""
    events = [(index + delay, "mask", index) for index in masked]
    events += [(index, "frame", index) for index in range(32)]
    matcher, requests = MaskMatcher(), {}
    for arrival_time, event_type, index in sorted(events):
        if event_type == "mask":
            matcher.add_mask(make_mask_message(get_stamp(index), index), arrival_time)
        else:
            requests[index] = matcher.create_request(get_stamp(index) * 10**9, arrival_time)
    masks = {index: matcher.pop_mask(requests[index]) for index in requests if index not in skipped}
    for index, mask in masks.items():
        if mask and mask.frame_index != index:
            # Only the mask of a skipped frame can be mismatched, and only to the next frame.
            assert mask.frame_index == index - 1
            assert mask.frame_index in skipped
    assert all(masks[index].frame_index == index for index in masked - skipped)
