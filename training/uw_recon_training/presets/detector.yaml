# The shipped detector. It is best with `clear=`, and `taught=` from `label` or `label-boxes`.
task: detector
size: [384, 256]
network: {width: 64, motion: true}
loss: {equipment: 0.5}
# The probability of each augmentation, per example.
augment:
  clear: 0.13
  mined: 0.6
  taught: 0.6
  bubble_pictures: 0.16
  robot_scenes: 0.04
  zoom: 0.25
  rendered_seabed: 0.05
  structure: 0.25
  moving_structure: 0.3
  equipment: 0.3
  robot: 0.12
  decoy: 0.06
  real_fish: 0.4
  rendered_fish: 0.06
  close_up: 0.45
  shoal: 0.08
  motion: 0.7
  faint_fish: 0.2
  plume: 0.07
  other_water: 0.3
  lamp: 0.15
  grey: 0.05
  blur: 0.15
  noise: 0.12
minutes: 100
batch: 12
muon: true
lr: 4.0e-4
weight_decay: 0.1
