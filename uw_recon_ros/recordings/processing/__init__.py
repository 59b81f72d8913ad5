"""The `uw-recon process` command, which runs the pipeline on a recording."""
