# The default of every parameter; see docs/interface.md. Copy this file and pass it as params_file:=.
/**:
  ros__parameters:
    backend: auto
    models: ""
    engine_cache: ""
    strength: 1.0
    occluders: [fish, bubbles, snow]
    min_confidence: 0.95
    min_occlusion: 0.001
    max_occlusion: 0.5
    fill_margin: 0.012
    max_memory_age: 8.0
    colour_smoothing: 3.0
    protect_mask: ""
    protect_masks: [none]
    bit_depth: 0
    inpainted_always: false
    jpeg_quality: 90
    output_encoding: bgr8
    preview_width: 480
    preview_rate: 5.0
    preview_view: restored
    stereo_tolerance: 0.005
    transport: raw
    cameras: [none]
    stereo: false
    mask_timeout: 0.1
    stall_timeout: 20.0
