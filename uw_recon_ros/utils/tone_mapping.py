"""The constants of `operators.ApplyCorrection`, which the CPU kernel needs without torch.

Intensities are in [0, 1].
"""

# The highlight curve is the minimum of the identity and these lines: (slope, intercept). It leaves
# the identity at 0.9, changes slope at (1, 0.94), and reaches 1 at 3.4. A rational curve
# would make the CPU kernel a tenth slower.
HIGHLIGHT_LINES = ((0.4, 0.54), (0.025, 0.915))
# This fraction of a peak channel's excess over this level is subtracted from all channels, so that
# an amplified laser dot or colored light does not turn white.
OVERFLOW_WEIGHT, OVERFLOW_LEVEL = 0.5, 1.1
# A chroma deviation is signal, and is not attenuated, if the attenuated one would exceed this.
CHROMA_THRESHOLD = 4.5 / 255
