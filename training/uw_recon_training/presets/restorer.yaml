# The shipped restorer. It predicts a color matrix and a smooth correction field from a thumbnail.
task: restorer
size: [160, 160]
network: {output: field, widths: [32, 48, 64], dilations: [2, 2, 2], gated_fusion: false}
loss: {l1: 1, log_error: 0.02, ssim: 0.15, clipping: 40, warm_cast: 1.5, roughness: 0.08}
# The probability of each augmentation, per example.
augment:
  crop: 0.5
  depink: 1
  unpaired: 0.25
  extra_pairs: 0.12
  expose: 1
  other_water: 0.15
  submerge: 0.07
  lamps: 0.04
  lamp_scene: 0.07
  darken: 0.09
  compress: 0.2
  in_air: 0.06
  no_scene: 0.01
minutes: 100
batch: 12
muon: true
lr: 2.0e-3
weight_decay: 0.05
