"""Deinterlacing with FFmpeg's motion-adaptive `bwdif` filter."""

from typing import Any

from .conversion import build_filter_graph, pull_frames

# Smaller frames are passed through: bwdif needs 4 rows and 3 columns in each subsampled plane.
MIN_FRAME_SIDE = 16


class Deinterlacer:
    """Outputs one frame for each input frame, in order. The filter delays them by one frame."""

    def __init__(self) -> None:
        self._graph: Any = None
        self._frame_format: tuple[int, int, str] | None = None
        self._only_frame: Any = None  # set while the filter has received exactly one frame

    def filter_frame(self, frame: Any) -> list[Any]:
        """Add a frame, and return the frames that are ready."""
        frame_format = frame.width, frame.height, frame.format.name
        ready_frames = self.flush() if frame_format != self._frame_format else []
        if min(frame.width, frame.height) < MIN_FRAME_SIDE:
            return [*ready_frames, frame]
        self._only_frame = frame if self._graph is None else None
        if self._graph is None:
            self._graph = build_filter_graph(frame, "bwdif", "mode=send_frame:deint=all")
            self._frame_format = frame_format
        self._graph.push(frame)
        return ready_frames + pull_frames(self._graph)

    def flush(self) -> list[Any]:
        """Return the delayed frames, and reset the filter."""
        graph, self._graph = self._graph, None
        if graph is None:
            return []
        if self._only_frame is None:
            graph.push(None)
        else:  # bwdif would output a single frame unchanged, but interpolates the first of two
            graph.push(self._only_frame)
        return pull_frames(graph)
