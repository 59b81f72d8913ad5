# The restoration paper: an image-to-image network with 256 channels at 1/16 scale.
task: restorer
size: [256, 256]
network:
  output: pixels
  widths: [16, 32, 64, 128, 256]
  attention: true
  sos: true
  gated_fusion: true
  smoothed_dilation: true
loss: {l1: 1, ssim: 1, dehazing: 0.5, local_variance: 0.05}
steps: 40000  # about the paper's 80 epochs, on LSUI
lr: 1.0e-4
betas: [0.9, 0.999]
weight_decay: 0
cosine: false
