"""Image metadata: copied verbatim within one format, and field by field between formats."""

import io
import logging
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, PngImagePlugin, TiffTags
from PIL.ExifTags import Base as Tag

from ...utils.image_limits import PNG_SIGNATURE
from ...utils.tiff_tags import (
    TagReader,
    Tags,
    TiffField,
    make_bytes_field,
    make_numeric_field,
    pack_tags,
)
from .segments import (
    Segment,
    count_png_frames,
    get_jpeg_segments,
    insert_png_chunks,
    is_icc_profile,
    parse_png_chunks,
)

log = logging.getLogger(__name__)
MAX_COMPRESSED_CHUNKS = 32  # of one type in a PNG; Pillow inflates each to at most 1 MB
EXIF_PREFIX = b"Exif\0\0"
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"  # of a JPEG segment
XMP_KEYWORD = "XML:com.adobe.xmp"  # of a PNG text chunk
IPTC_RESOURCE_ID = 0x0404  # the Photoshop image resource in which a JPEG stores IPTC
RESOLUTION_UNIT_INCH = 2
TIFF_TAGS = {"xmp": Tag.XMLPacket, "icc_profile": Tag.InterColorProfile, "iptc": Tag.IPTCNAA}
# TIFF tags that describe the input's pixel layout, or contain pixels, such as Photoshop layers.
LAYOUT_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 288, 289),
    *(292, 293, 297, 317, 320, 322, 323, 324, 325, 330, 332, 333, 334, 336, 338, 339, 340, 341),
    *(347, *range(512, 522), 529, 530, 531, 532, 32997, 32998, 37724),
}
FIELD_LABELS = {"exif": "EXIF", "xmp": "XMP", "icc_profile": "ICC profile", "iptc": "IPTC"}
SUPPORTED_FIELDS = {  # by format
    **dict.fromkeys(("JPEG", "TIFF"), frozenset(FIELD_LABELS)),
    **dict.fromkeys(("PNG", "WEBP"), frozenset(FIELD_LABELS) - {"iptc"}),
}
PLACEHOLDER_IMAGE = np.zeros((1, 1), np.uint8)  # Pillow handles metadata only as part of an image


@dataclass(frozen=True)
class ImageMetadata:
    format: str = ""  # of the input file, as Pillow names it
    orientation: int = 1
    exif: bytes = b""  # TIFF-structured; for a TIFF input, includes other tags such as GeoTIFF's
    xmp: bytes = b""
    icc_profile: bytes = b""
    iptc: bytes = b""
    comment: bytes = b""
    dpi: tuple[float, float] | None = None
    segments: list[Segment] = field(default_factory=list)  # all those of a JPEG or PNG input

    def list_unsupported_fields(self, format: str) -> list[str]:
        """Return the labels of the non-empty fields that `format` cannot store."""
        supported = SUPPORTED_FIELDS.get(format, ())
        return [
            label
            for name, label in FIELD_LABELS.items()
            if getattr(self, name) and name not in supported
        ]

    def drop_mismatched_profile(self, is_gray: bool) -> "ImageMetadata":
        """Remove an ICC profile of another color space, such as CMYK: the file would be invalid."""
        if not self.icc_profile or self.icc_profile[16:20] == (b"GRAY" if is_gray else b"RGB "):
            return self
        segments = [segment for segment in self.segments if not is_icc_profile(segment)]
        return replace(self, icc_profile=b"", segments=segments)

    def to_jpeg_segments(self) -> list[Segment]:
        if self.format == "JPEG":
            return self.segments
        segments = get_jpeg_segments(Image.open(self._encode_placeholder("JPEG")))
        if self.xmp:
            segments.append(("APP1", XMP_PREFIX + self.xmp))
        if self.iptc:
            resource = struct.pack(">4sHHI", b"8BIM", IPTC_RESOURCE_ID, 0, len(self.iptc))
            padding = bytes(len(self.iptc) % 2)
            segments.append(("APP13", b"Photoshop 3.0\0" + resource + self.iptc + padding))
        return [*segments, ("COM", self.comment)] if self.comment else segments

    def to_png_chunks(self) -> list[Segment]:
        if self.format == "PNG":
            return self.segments
        png_info = PngImagePlugin.PngInfo()
        for keyword, text in ((XMP_KEYWORD, self.xmp), ("Comment", self.comment)):
            if text:
                png_info.add_itxt(keyword, text)
        return list(parse_png_chunks(self._encode_placeholder("PNG", pnginfo=png_info).getvalue()))

    def to_tiff_tags(self) -> Tags:
        tags = drop_layout_tags(TagReader(io.BytesIO(self.exif)).read_first_ifd())
        for name, tag in TIFF_TAGS.items():
            if data := getattr(self, name):
                field_type = TiffTags.BYTE if name == "xmp" else TiffTags.UNDEFINED
                tags[tag] = make_bytes_field(data, field_type)
        if self.comment:
            description = make_bytes_field(self.comment + b"\0", TiffTags.ASCII)
            tags.setdefault(Tag.ImageDescription, description)
        for tag, dpi in zip((Tag.XResolution, Tag.YResolution), self.dpi or (), strict=False):
            resolution = make_numeric_field(round(100 * dpi), 100, field_type=TiffTags.RATIONAL)
            tags.setdefault(tag, resolution)
            tags.setdefault(Tag.ResolutionUnit, make_numeric_field(RESOLUTION_UNIT_INCH))
        return tags

    def to_pillow_options(self) -> dict[str, Any]:
        """Return keyword arguments for `Image.save`."""
        exif = self.exif and EXIF_PREFIX + self.exif
        options = {"exif": exif, "icc_profile": self.icc_profile, "dpi": self.dpi}
        return {name: value for name, value in options.items() if value}

    def _encode_placeholder(self, format: str, **options: Any) -> io.BytesIO:
        file = io.BytesIO()
        Image.fromarray(PLACEHOLDER_IMAGE).save(file, format, **self.to_pillow_options(), **options)
        return file


def drop_layout_tags(tags: Tags) -> Tags:
    return {tag: value for tag, value in tags.items() if tag not in LAYOUT_TAGS}


def to_bytes(value: Any) -> bytes:
    if isinstance(value, TiffField):
        return value.data
    return value.encode() if isinstance(value, str) else bytes(value or b"")


def parse_orientation(exif: bytes) -> int:
    value = TagReader(io.BytesIO(exif)).read_first_ifd().get(Tag.Orientation)
    return int.from_bytes(to_bytes(value)[:2], "little") or 1


def read_tiff_metadata(path: Path) -> ImageMetadata:
    with path.open("rb") as file:
        tags = drop_layout_tags(TagReader(file).read_first_ifd())
    fields: Any = {name: to_bytes(tags.pop(tag, None)) for name, tag in TIFF_TAGS.items()}
    # tifffile stores the array shape in the description.
    if to_bytes(tags.get(Tag.ImageDescription)).startswith(b'{"shape"'):
        del tags[Tag.ImageDescription]
    exif = pack_tags(tags) if tags else b""
    return ImageMetadata("TIFF", parse_orientation(exif), exif, **fields)


def parse_png_info(chunks: list[Segment]) -> dict[Any, Any]:
    """Return Pillow's `info`. On the file itself, it would decode the pixels to reach `chunks`."""
    placeholder = cv2.imencode(".png", PLACEHOLDER_IMAGE)[1].data
    names = [name for name, _ in chunks]
    try:
        if max(map(names.count, ("iCCP", "zTXt"))) > MAX_COMPRESSED_CHUNKS:
            raise ValueError("it has too many compressed chunks")
        return Image.open(io.BytesIO(insert_png_chunks(chunks, placeholder))).info
    except (OSError, ValueError) as error:
        log.warning("a PNG's text and ICC chunks can be copied only to another PNG: %s", error)
        return {"exif": dict(chunks).get("eXIf")}


def parse_metadata(data: bytes) -> tuple[ImageMetadata, int]:
    """Return the metadata and the frame count of an image file in any format except TIFF."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if data.startswith(PNG_SIGNATURE):
            format, segments = "PNG", list(parse_png_chunks(data))
            info, frame_count = parse_png_info(segments), count_png_frames(data)
        else:
            header = Image.open(io.BytesIO(data))
            format, info = "JPEG" if header.format == "MPO" else header.format or "", header.info
            # The additional frames of an MPO are previews.
            frame_count = 1 if format == "JPEG" else getattr(header, "n_frames", 1)
            segments = get_jpeg_segments(header) if format == "JPEG" else []
    exif = to_bytes(info.get("exif")).removeprefix(EXIF_PREFIX)
    if text := info.get("Raw profile type exif"):  # written by ImageMagick and GIMP
        with suppress(ValueError):
            exif = exif or bytes.fromhex("".join(text.split("\n")[3:])).removeprefix(EXIF_PREFIX)
    metadata = ImageMetadata(
        format,
        parse_orientation(exif),
        exif,
        xmp=to_bytes(info.get("xmp")),
        icc_profile=to_bytes(info.get("icc_profile")),
        iptc=info.get("photoshop", {}).get(IPTC_RESOURCE_ID, b""),
        comment=to_bytes(info.get("comment") or info.get("Comment")),
        dpi=info.get("dpi"),
        segments=segments,
    )
    return metadata, frame_count
