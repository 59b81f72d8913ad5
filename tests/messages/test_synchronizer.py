from hypothesis import given
from hypothesis import strategies as st

from uw_recon_ros.messages.synchronizer import ApproximateTimeSynchronizer

FRAME_INTERVAL = 10**8  # nanoseconds
frame_index_sets = st.sets(st.integers(1, 30))


@given(frame_index_sets, frame_index_sets, st.integers(-3, 3))
def test_every_frame_is_matched_by_stamp_or_returned_as_unmatched(left, right, right_delay):
    arrivals = [(index, 0, index) for index in left]
    arrivals += [(index + right_delay, 1, index) for index in right]
    synchronizer, groups, all_unmatched = ApproximateTimeSynchronizer(2), [], []
    for _, camera_index, frame_index in sorted(arrivals):
        stamp = frame_index * FRAME_INTERVAL + camera_index * 10**6
        unmatched, group = synchronizer.add_frame(camera_index, stamp, frame_index, 0.005)
        all_unmatched += unmatched
        if group:
            groups.append(group)
    assert groups == [[index, index] for index in sorted(left & right)]
    assert sorted(all_unmatched + synchronizer.drain_queues()) == sorted(left ^ right)


def test_zero_stamps_match_the_newest_frames():
    synchronizer = ApproximateTimeSynchronizer(2)
    for frame in ("old", "new"):
        synchronizer.add_frame(0, 0, frame, 0)
    assert synchronizer.add_frame(1, 0, "right", 0) == (["old"], ["new", "right"])
