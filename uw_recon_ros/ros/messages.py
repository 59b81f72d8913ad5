"""Maps the type names in `messages.outputs` to ROS message classes."""

from contextlib import suppress
from typing import Any

from sensor_msgs.msg import CameraInfo, CompressedImage, Image, RegionOfInterest

from ..messages import outputs

MESSAGE_CLASSES = {
    outputs.IMAGE: Image,
    outputs.COMPRESSED_IMAGE: CompressedImage,
    outputs.CAMERA_INFO: CameraInfo,
    outputs.REGION_OF_INTEREST: RegionOfInterest,
}
# uw_recon_msgs may be unbuilt, or built for an earlier release. Only its topics depend on it.
with suppress(ImportError):
    from uw_recon_msgs.msg import OccludedRegion, OcclusionReport

    MESSAGE_CLASSES[outputs.OCCLUDED_REGION] = OccludedRegion
    MESSAGE_CLASSES[outputs.OCCLUSION_REPORT] = OcclusionReport
with suppress(ImportError):
    from uw_recon_msgs.msg import Track, TrackArray

    MESSAGE_CLASSES[outputs.TRACK] = Track
    MESSAGE_CLASSES[outputs.TRACK_ARRAY] = TrackArray


def create_message(message_type: str, /, **fields: Any) -> Any:
    data = fields.pop("data", None)
    message = MESSAGE_CLASSES[message_type](**fields)
    if data is not None:
        message.data.frombytes(data)  # the setter would validate every byte in Python
    return message
