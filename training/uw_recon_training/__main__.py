"""Entry point for `python -m uw_recon_training` and `torchrun -m uw_recon_training`."""

import sys

from .cli import main

sys.exit(main())
