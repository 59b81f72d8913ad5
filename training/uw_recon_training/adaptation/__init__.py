"""`uw-recon-train adapt`: fine-tuning of the detector on one site's unlabeled recordings."""

from .command import AdaptationConfig, adapt_detector
from .time_budget import TimeBudget

__all__ = ["AdaptationConfig", "TimeBudget", "adapt_detector"]
