"""Copying of a video's tags, and detection of the metadata that the output does not keep."""

import re
from pathlib import Path
from typing import Any

# These tags describe the input's encoding or container, so they would be wrong in the output.
STALE_TAG_PREFIXES = (
    *("encoder", "duration", "bps", "number_of_", "_statistics_", "vendor_id"),
    *("major_brand", "minor_version", "compatible_brands"),
)
UNREPORTED_TAGS = {"handler_name", "language", "stereo_mode"}
LANGUAGE_SUFFIX = re.compile(r"-[a-z]{3}$")  # FFmpeg repeats `location` as `location-eng`
# By the name of a frame's side data. PyAV cannot attach any of these to an encoded stream.
SIDE_DATA_LABELS = {
    "SPHERICAL": "360° projection (restore it with Google's Spatial Media Metadata Injector)",
    "STEREO3D": "stereo 3D layout",
    "MASTERING_DISPLAY_METADATA": "HDR mastering display",
    "CONTENT_LIGHT_LEVEL": "HDR light level",
    "DYNAMIC_HDR_PLUS": "HDR10+",
    "DOVI_METADATA": "Dolby Vision",
    "ICC_PROFILE": "ICC profile",
    "A53_CC": "closed captions",
}
AVCHD_METADATA_SIGNATURE = b"MDPM"  # follows the 16-byte UUID of an H.264 SEI message


def get_current_tags(source: Any) -> dict[str, str]:
    """Return the tags of a container or stream, except the stale ones."""
    tags = source.metadata.items()
    return {key: value for key, value in tags if not key.lower().startswith(STALE_TAG_PREFIXES)}


def copy_tags(source: Any, target: Any) -> None:
    tags = get_current_tags(source)
    # FFmpeg joins the values of a tag that is stored twice, and no muxer can parse the result.
    if "creation_time" in tags:
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
    target.metadata.update(tags)


def get_muxer_options(input_container: Any, output_path: Path) -> dict[str, str]:
    """Return the options with which an MP4 or MOV output stores the input's tags."""
    if output_path.suffix.lower() not in (".mp4", ".m4v", ".mov"):
        return {}
    # This replaces the standard boxes by key-value pairs, so only files that use those get it.
    has_keys = any(key.lower().startswith("com.apple.") for key in input_container.metadata)
    return {"movflags": "use_metadata_tags"} if has_keys else {}


def list_tag_names(video_stream: Any) -> set[str]:
    """Return the normalized names of the tags of a video stream and of its container."""
    keys = *get_current_tags(video_stream.container), *get_current_tags(video_stream)
    return {LANGUAGE_SUFFIX.sub("", key.lower()) for key in keys} - UNREPORTED_TAGS


def list_side_data_labels(frame: Any) -> list[str]:
    """Return a label for each kind of metadata on a decoded frame that encoding drops."""
    labels = [label for name, label in SIDE_DATA_LABELS.items() if name in frame.side_data]
    sei_message = frame.side_data.get("SEI_UNREGISTERED")
    if sei_message is not None and bytes(sei_message)[16:20] == AVCHD_METADATA_SIGNATURE:
        labels.append("AVCHD recording date and camera data")
    return labels
