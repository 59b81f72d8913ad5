"""Discovery of the cameras, stereo pairs and external mask topics in a bag."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...messages.image_decoding import get_stamp_nanoseconds
from ...messages.outputs import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    IMAGE,
    NAVIGATION_IMAGE_TOPICS,
    TOPICS,
)
from ...utils.formatting import format_count
from .frame_decoder import BagFrame, FrameDecoder, has_frame_type
from .reader import Bag
from .typestore import STORES_BY_ENCODING

# The suffixes that image_transport plugins and camera drivers append to a base topic.
TRANSPORT_SUFFIX = re.compile(
    r"/(compressed(_?video)?|ffmpeg|foxglove|zstd|theora|h26[45]|hevc)$", re.IGNORECASE
)
UNSUPPORTED_TYPES = re.compile(r"theora_image_transport/|foxglove\.(Compressed|Raw)(Image|Video)")
NON_CAMERA_KEYWORDS = {
    "a depth map": r"depth(?! cam)|depthmap|depthimage|disparity",
    "a sonar": r"sonar|sidescan|multibeam|mbes|fls|sss|oculus|blueview|aris|didson|echosounder",
    "a mask": r"masks?|segmentation|segmented|semantic|labels?|confidence",
}
CAMERA_KEYWORDS = r"colou?r|rgb|cam|camera|webcam|infra|ir"
LEFT_TO_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT"}
DISABLED = "none"  # the value that turns off --stereo or --external-mask
SAMPLE_FRAME_COUNT = 3  # frames from which a topic's content is classified
MAX_SAMPLED_MESSAGES = 600  # high, because a video is decodable only from its first keyframe
MAX_DECODE_ERRORS = 30
STEREO_STAMP_COUNT = 20  # stamps of each camera that are compared
# A transport is complete with this fraction of the highest frame count. It is below 1 because the
# recorder subscribes to each topic at a different time.
MIN_FRAME_FRACTION = 0.99
MAX_LISTED_TOPICS = 20


class RecordedCamera(NamedTuple):
    image_topic: str
    info_topic: str | None  # for CameraInfo
    output_prefix: str  # of its output topics
    is_compressed: bool

    def matches_name(self, name: str) -> bool:
        """Return whether `name` is the camera's topic or a suffix of its namespace."""
        is_namespace_suffix = f"/{self.output_prefix}".endswith(f"/{name.strip('/')}/")
        return is_namespace_suffix or matches_topic(name, self.image_topic)


CameraGroup = tuple[RecordedCamera, ...]


def get_base_topic(topic: str) -> str:
    """Return the topic without its transport suffix."""
    base_topic = TRANSPORT_SUFFIX.sub("", topic)
    # `/camera/h264` is a topic in the namespace `/camera`, not a transport of a topic `/camera`.
    is_transport = topic.endswith("/compressed") or "image" in base_topic.rpartition("/")[2]
    return base_topic if is_transport else topic


def get_namespace(topic: str) -> str:
    """Return the namespace of the base topic, with a trailing slash."""
    base_topic = get_base_topic(topic)
    return base_topic[: base_topic.rfind("/") + 1]


def matches_topic(name: str, topic: str) -> bool:
    """Return whether `name` is `topic` or its base topic, ignoring outer slashes."""
    return name.strip("/") in (topic.strip("/"), get_base_topic(topic).strip("/"))


def format_topics(topics: Collection[str]) -> str:
    ellipsis = ", ..." if len(topics) > MAX_LISTED_TOPICS else ""
    return ", ".join(islice(topics, MAX_LISTED_TOPICS)) + ellipsis or "none"


def classify_by_name(topic: str) -> str:
    """Return the key of `NON_CAMERA_KEYWORDS` that the name indicates, or "" for a camera.

    The last component with a keyword decides, so `/depth/color/image` is a camera.
    """
    for component in reversed(topic.split("/")):
        words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+", component)).lower()
        for category, pattern in NON_CAMERA_KEYWORDS.items():
            if re.search(rf"\b({pattern})\b", words):
                return category
        if re.search(rf"\b({CAMERA_KEYWORDS})\b", words):
            break
    return ""


def is_binary_image(image: np.ndarray) -> bool:
    return image.ndim == 2 and bool(np.isin(image, (0, image.max())).all())


def classify_by_content(topic: str, frames: list[BagFrame]) -> str:
    """Return the key of `NON_CAMERA_KEYWORDS` that the frames indicate, or "" for a camera."""
    images = [frame.pixels for frame in frames]
    if images[0].ndim == 2 and images[0].itemsize == 2 and re.search(r"depth|tof\b|range", topic):
        return "a depth map"
    if all(map(is_binary_image, images)) and any(image.max() > image.min() for image in images):
        return "a mask"
    return "a sonar" if classify_by_name(frames[0].header.frame_id) == "a sonar" else ""


def read_first_frames(bag: Bag, topic: str, errors: list[str]) -> Iterator[BagFrame]:
    """Yield the frames at the start of `topic`, and append decoding errors to `errors`."""
    decoder = FrameDecoder(lambda _, reason: errors.append(reason), lambda _: None)
    for record in islice(bag.read_messages({topic}), MAX_SAMPLED_MESSAGES):
        yield from decoder.decode_record(record)
        if len(errors) >= MAX_DECODE_ERRORS:
            return
    yield from decoder.flush()


def get_rejection_reason(bag: Bag, topic: str, is_requested: bool) -> str:
    """Return why `topic` is not a camera, or "". A requested topic only has to be decodable."""
    channel = bag.channels[topic]
    if not bag.count_messages(topic):
        return "it has no messages"
    if not has_frame_type(channel) or channel.encoding not in STORES_BY_ENCODING:
        return f"{channel.schema_name} in {channel.encoding} encoding is not supported"
    if not is_requested and (category := classify_by_name(topic)):
        return f"its name indicates {category}"
    errors: list[str] = []
    frames = list(islice(read_first_frames(bag, topic, errors), SAMPLE_FRAME_COUNT))
    if not frames:
        return errors[0] if errors else "it has no keyframe"
    if is_requested:
        return ""
    # A vehicle's navigation camera may have the name of the navigation output, which is grayscale.
    is_color = frames[0].pixels.ndim == 3
    is_navigation_camera = is_color and topic.endswith(tuple(NAVIGATION_IMAGE_TOPICS))
    if topic.endswith(tuple(TOPICS)) and not is_navigation_camera:
        return "it is an output of uw-recon"
    category = classify_by_content(topic, frames)
    return category and f"its content indicates {category}"


def select_transport(bag: Bag, topics: list[str], preferred_type: str) -> str:
    """Return the first complete topic in the order: `preferred_type`, raw, compressed, video."""
    min_count = MIN_FRAME_FRACTION * max(map(bag.count_messages, topics))
    complete_topics = [topic for topic in topics if bag.count_messages(topic) >= min_count]
    ranks = {COMPRESSED_IMAGE: 2, IMAGE: 1, preferred_type: 0}
    return min(complete_topics, key=lambda topic: ranks.get(bag.channels[topic].message_type, 3))


def list_image_topics(bag: Bag) -> list[str]:
    return sorted(
        topic
        for topic, channel in bag.channels.items()
        if has_frame_type(channel) or UNSUPPORTED_TYPES.match(channel.message_type)
    )


def find_cameras(
    bag: Bag, requested: Sequence[str], log: Callable[[str], None], preferred_type: str = IMAGE
) -> list[RecordedCamera]:
    """Return the cameras on the `requested` topics, or all, each with one of its transports."""
    image_topics = list_image_topics(bag)
    for name in requested:
        if not any(matches_topic(name, topic) for topic in image_topics):
            available = format_topics(image_topics)
            raise InputError(f"the bag has no image topic {name}; available: {available}")
    transports, skipped = defaultdict(list), {}
    for topic in image_topics:
        if requested and not any(matches_topic(name, topic) for name in requested):
            skipped[topic] = "another topic was requested"
        elif reason := get_rejection_reason(bag, topic, is_requested=bool(requested)):
            skipped[topic] = reason
        else:
            transports[get_base_topic(topic)].append(topic)
    for name in requested:
        if not any(matches_topic(name, topic) for group in transports.values() for topic in group):
            reason = next(skipped[topic] for topic in skipped if matches_topic(name, topic))
            raise InputError("; ".join([f"{name} cannot be used: {reason}", *bag.errors]))
    if not transports:
        reasons = [f"{topic}: {reason}" for topic, reason in skipped.items()]
        reasons = reasons or [f"its topics: {format_topics(sorted(bag.channels))}"]
        raise InputError("; ".join([f"{bag.path} has no usable camera", *reasons, *bag.errors]))
    topics = [select_transport(bag, group, preferred_type) for group in transports.values()]
    for topic, group in zip(topics, transports.values(), strict=True):
        log(f"camera: {topic}, {format_count(bag.count_messages(topic), 'frame')}")
        for other_topic in set(group) - {topic}:
            frame_count = format_count(bag.count_messages(other_topic), "frame")
            skipped[other_topic] = f"it is the same camera as {topic}, with {frame_count}"
    for topic, reason in sorted(skipped.items()):
        log(f"skipped {topic}: {reason}")
    return [make_camera(bag, topic, topics) for topic in topics]


def make_camera(bag: Bag, topic: str, camera_topics: list[str]) -> RecordedCamera:
    namespace, base_topic = get_namespace(topic), get_base_topic(topic)
    has_own_namespace = [*map(get_namespace, camera_topics)].count(namespace) == 1
    info_topics = (
        candidate
        for candidate in (f"{base_topic}/camera_info", f"{namespace}camera_info")
        if candidate in bag.channels and bag.channels[candidate].message_type == CAMERA_INFO
    )
    output_prefix = namespace if has_own_namespace else f"{base_topic}/"
    is_compressed = bag.channels[topic].message_type != IMAGE
    return RecordedCamera(topic, next(info_topics, None), output_prefix, is_compressed)


def select_camera(
    bag: Bag, name: str, log: Callable[[str], None], preferred_type: str
) -> RecordedCamera:
    """Return the camera on topic `name` or, if there is no such topic, the bag's only camera."""
    has_topic = any(matches_topic(name, topic) for topic in list_image_topics(bag))
    cameras = find_cameras(bag, [name] if has_topic else [], log, preferred_type)
    if len(cameras) > 1:
        topics = format_topics([camera.image_topic for camera in cameras])
        raise InputError(f"the bag has multiple cameras; set image:= to one of {topics}")
    return cameras[0]


def resolve_camera(name: str, cameras: Sequence[RecordedCamera], flag: str) -> RecordedCamera:
    """Return the one camera that matches `name`, a value of the command-line option `flag`."""
    matches = [camera for camera in cameras if camera.matches_name(name)]
    if len(matches) != 1:
        topics = format_topics([camera.image_topic for camera in cameras])
        raise InputError(f"{flag} value {name!r} must match exactly one of the cameras: {topics}")
    return matches[0]


def parse_stereo_pairs(
    cameras: Sequence[RecordedCamera], arguments: Sequence[str]
) -> list[CameraGroup]:
    pairs = [
        tuple(resolve_camera(name.strip(), cameras, "--stereo") for name in argument.split(","))
        for argument in arguments
        if argument != DISABLED
    ]
    members = [camera for pair in pairs for camera in pair]
    if any(len(pair) != 2 for pair in pairs) or len(set(members)) < len(members):
        expected = "LEFT,RIGHT, with each camera used once"
        raise InputError(f"invalid --stereo value {' '.join(arguments)}; expected {expected}")
    return pairs


def infer_stereo_pairs(cameras: Sequence[RecordedCamera]) -> list[CameraGroup]:
    """Return the cameras whose base topics differ only in "left" and "right"."""
    cameras_by_topic = {get_base_topic(camera.image_topic): camera for camera in cameras}
    pairs = {}  # by right topic, so that no camera is in two pairs
    for topic, camera in cameras_by_topic.items():
        right_topic = re.sub("|".join(LEFT_TO_RIGHT), lambda word: LEFT_TO_RIGHT[word[0]], topic)
        if right_topic != topic and right_topic in cameras_by_topic:
            pairs[right_topic] = camera, cameras_by_topic[right_topic]
    return list(pairs.values())


def measure_stamp_offset(bag: Bag, pair: CameraGroup) -> float:
    """Return the minimum difference, in seconds, between the first stamps of two cameras.

    Returns 0 if one camera starts after the other's sampled stamps, so that it is unknown.
    """

    def read_stamps(camera: RecordedCamera) -> list[int]:
        frames = islice(read_first_frames(bag, camera.image_topic, []), STEREO_STAMP_COUNT)
        return [get_stamp_nanoseconds(frame.header) for frame in frames]

    left, right = map(read_stamps, pair)
    are_disjoint = min(left) > max(right) or min(right) > max(left)
    if are_disjoint and min(len(left), len(right)) == STEREO_STAMP_COUNT:
        return 0
    return min(abs(left_stamp - right_stamp) for left_stamp in left for right_stamp in right) / 1e9


def group_cameras(
    bag: Bag,
    cameras: Sequence[RecordedCamera],
    stereo_arguments: Sequence[str],
    tolerance: float,
    log: Callable[[str], None],
) -> list[CameraGroup]:
    """Return the stereo pairs, followed by a group of one for each other camera."""
    if stereo_arguments:
        candidates = parse_stereo_pairs(cameras, stereo_arguments)
    else:
        candidates = infer_stereo_pairs(cameras)
    pairs = []
    for pair in candidates:
        topics, offset = (
            f"{pair[0].image_topic} and {pair[1].image_topic}",
            measure_stamp_offset(bag, pair),
        )
        if offset <= tolerance:
            log(f"stereo pair: {topics}")
            pairs.append(pair)
            continue
        reason = f"{topics} are {1000 * offset:.1f} ms apart; --stereo-tolerance is {tolerance:g} s"
        if stereo_arguments:
            raise InputError(reason)
        log(f"no stereo pair: {reason}")
    paired_cameras = {camera for pair in pairs for camera in pair}
    return pairs + [(camera,) for camera in cameras if camera not in paired_cameras]


def is_default_mask_topic(topic: str, camera: RecordedCamera, is_only_camera: bool) -> bool:
    """Return whether a node for `camera` could subscribe to `topic` as its `external_mask`.

    The node's namespace is the camera's, a suffix of the camera's, or the root.
    """
    namespace = get_namespace(topic).strip("/")
    matches_camera = camera.matches_name(namespace) if namespace else is_only_camera
    return matches_camera and get_base_topic(topic).rpartition("/")[2] == "external_mask"


def find_mask_topics(
    bag: Bag, cameras: Sequence[RecordedCamera], arguments: Sequence[str]
) -> dict[RecordedCamera, str]:
    """Return the mask topic of each camera that has one. `arguments` are from --external-mask."""
    topics = [
        topic
        for topic in bag.channels
        if bag.channels[topic].message_type in (IMAGE, COMPRESSED_IMAGE)
    ]
    topics.sort(key=lambda topic: -bag.count_messages(topic))
    mask_topics: dict[RecordedCamera, str] = {}
    for camera in () if DISABLED in arguments else cameras:
        for topic in filter(bag.count_messages, topics):
            if is_default_mask_topic(topic, camera, is_only_camera=len(cameras) == 1):
                mask_topics.setdefault(camera, topic)
    for argument in (argument for argument in arguments if argument != DISABLED):
        name, _, mask_name = argument.rpartition("=")
        if not name and len(cameras) > 1:
            raise InputError(
                f"the bag has multiple cameras: use --external-mask CAMERA={mask_name}"
            )
        camera = resolve_camera(name, cameras, "--external-mask") if name else cameras[0]
        if not (matches := [topic for topic in topics if matches_topic(mask_name, topic)]):
            available = format_topics(topics)
            raise InputError(f"the bag has no mask topic {mask_name}; available: {available}")
        mask_topics[camera] = matches[0]
    return mask_topics
