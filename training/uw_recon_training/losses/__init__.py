"""Loss functions for restoration, segmentation and inpainting."""
