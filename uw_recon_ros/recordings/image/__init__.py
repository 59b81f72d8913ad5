"""Reading and writing of image files, with their bit depth and metadata."""
