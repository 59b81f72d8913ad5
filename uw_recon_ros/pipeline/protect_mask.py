"""Loading each camera's protect mask: the hull, arm or overlay, which is never inpainted."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import InputError
from ..settings import Settings
from ..utils.filesystem import expand_user_path
from ..utils.image_codecs import decode_image
from ..utils.image_ops import resize_mask_conservative, to_gray, to_uint8

MAX_FILE_BYTES = 1 << 29


class ProtectMask:
    """A mask of any resolution. `get_resized(size)` returns a cached copy of that size."""

    def __init__(self, filename: str, mask: np.ndarray) -> None:
        self.filename = filename
        self.get_resized = lru_cache(8)(lambda size: resize_mask_conservative(mask, size))


class PreparedSettings(NamedTuple):
    """Settings with their files loaded, so that applying them cannot fail."""

    settings: Settings
    protect_masks: dict[str, ProtectMask]  # by camera name; a camera without a mask has no entry


def read_protect_mask(filename: str) -> ProtectMask:
    """Return the image in `filename`, thresholded at half of its maximum, or raise InputError."""
    path = expand_user_path(filename, "protect_mask")
    try:
        if not path.is_file():  # reading a pipe or a device could block indefinitely
            raise InputError("no such file")
        if (file_size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(
                f"file size {file_size} bytes exceeds the limit of {MAX_FILE_BYTES >> 20} MiB"
            )
        image = decode_image(path.read_bytes(), cv2.IMREAD_UNCHANGED)
    except (OSError, InputError) as error:
        raise InputError(f"protect_mask {filename}: {error}") from error
    gray = to_gray(to_uint8(image))
    if image.shape[2:] == (4,):  # transparent pixels are not protected
        gray = np.minimum(gray, to_uint8(image[..., 3]))
    mask = cv2.threshold(gray, int(gray.max()) // 2, 255, cv2.THRESH_BINARY)[1]
    return ProtectMask(filename, mask)


def matches_camera_name(camera: str, name: str) -> bool:
    """Return whether `name` is a path suffix of `camera`: `left` matches `/stereo/left`."""
    return f"/{camera.strip('/')}".endswith(f"/{name.strip('/')}")


def get_protect_mask_filename(camera: str, settings: Settings) -> str:
    """Return the file that `protect_masks` assigns to `camera`, or else `protect_mask`."""
    entries = settings.protect_masks_by_camera.items()
    filenames = (filename for name, filename in entries if matches_camera_name(camera, name))
    return next(filenames, settings.protect_mask)


def prepare_settings(
    settings: Settings, cameras: Sequence[str], previous: PreparedSettings | None = None
) -> PreparedSettings:
    """Load the protect mask of each of `cameras`, or raise InputError. Has no side effects.

    A camera whose filename is the same as in `previous` keeps its mask: the file is not read again.
    """
    previous_masks, masks = previous.protect_masks if previous else {}, {}
    for camera in cameras:
        if filename := get_protect_mask_filename(camera, settings):
            mask = previous_masks.get(camera)
            masks[camera] = (
                mask if mask and mask.filename == filename else read_protect_mask(filename)
            )
    return PreparedSettings(settings, masks)


def check_protect_mask_cameras(cameras: Sequence[str], settings: Settings) -> None:
    """Raise InputError if `protect_masks` names a camera that is not in `cameras`.

    A misspelled camera name would otherwise leave its hull silently unprotected.
    """
    for name in settings.protect_masks_by_camera:
        if not any(matches_camera_name(camera, name) for camera in cameras):
            camera_names = ", ".join(filter(None, cameras))
            reason = (
                f"expected one of: {camera_names}"
                if camera_names
                else "the only camera is unnamed: use protect_mask"
            )
            raise InputError(f"protect_masks names the camera {name!r}; {reason}")
