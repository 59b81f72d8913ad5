"""Reading and writing of video files with PyAV, including truncated and concatenated ones."""
