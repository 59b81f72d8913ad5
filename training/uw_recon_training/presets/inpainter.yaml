# The shipped inpainter. It predicts the structure and color of a hole; the pipeline adds texture.
task: inpainter
size: [128, 128]
network: {widths: [24, 48, 96, 160]}
loss: {l1: 0.5, log_error: 0.1}
# The probability of each hole type (otherwise the hole is fish-shaped), and of color jitter.
augment: {plume: 0.05, splash: 0.08, ripple: 0.03, other_colours: 0.5}
minutes: 50
batch: 12
muon: true
lr: 1.5e-3
