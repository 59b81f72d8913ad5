"""Reading and writing model bundles. The default bundle is in `default/`."""

from .bundle import CLASSES, DEFAULT_BUNDLE, NETWORKS, Bundle, ModelSpec, write_bundle

__all__ = ["CLASSES", "DEFAULT_BUNDLE", "NETWORKS", "Bundle", "ModelSpec", "write_bundle"]
