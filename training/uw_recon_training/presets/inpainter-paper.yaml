# The inpainting paper, with all its losses. Its one adversarial weight is used for both GANs.
task: inpainter
size: [256, 256]
network: {widths: [64, 128, 256, 512]}
loss: {l1: 0.5, consistency: 0.1, contrastive: 0.1, wasserstein: 0.001, relativistic: 0.001}
augment: {plume: 0.15, splash: 0.25, ripple: 0.15}
steps: 200000
batch: 4
lr: 2.0e-4
betas: [0.5, 0.999]
weight_decay: 0
cosine: false
