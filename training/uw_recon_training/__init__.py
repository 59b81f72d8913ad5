"""Training, evaluation and export of the networks of uw_recon_ros."""

import os

# Hugging Face's libraries read this variable at import time.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
