"""The layout of a fill plan: the host's instructions to the composite operator.

A plan is a float32 array of rows x columns x PLAN_WIDTH, with one element per tile. A pixel belongs
to the tile that contains its center. A hole pixel becomes the weighted sum of its tile's layers,
each a keyframe shifted by (dx, dy) pixels, plus the tile's color offset.
"""

LAYER_COUNT = 2
LAYER_WIDTH = 4  # keyframe slot, dx, dy and weight
OFFSET = LAYER_COUNT * LAYER_WIDTH  # one value per channel, in the image's pixel range
LABEL = OFFSET + 3  # the source of the tile's hole pixels; 0 for a tile that has none
PLAN_WIDTH = LABEL + 1
HOLE = 2  # in the input source map: a pixel to fill
