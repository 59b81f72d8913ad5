"""Motion estimation: camera motion, background flow, dense flow, and the warps that apply them.

All motion is backward: it maps a position in the current frame to the position of the same scene
point in the previous frame. Normalized coordinates are fractions of the frame's width and height.
A `transform` is a 3x3 homography in normalized coordinates; a `homography` is one in pixels.
"""
