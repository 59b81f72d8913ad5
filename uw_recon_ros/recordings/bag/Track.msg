# Values of state
uint8 TENTATIVE=0  # detected, but without sufficient evidence of motion
uint8 MOVING=1  # has moved relative to the background
uint8 LOST=2  # was moving, and is missing from the latest segmentation
uint8 STATIC=3  # is part of the background

# Constant while the object is tracked; unique for a camera until its temporal state is reset
uint32 id

# fish, bubbles or diver
string label

uint8 state

# True if occlusion/mask covers the object
bool is_masked

# The bounding box, in pixels of the camera image
sensor_msgs/RegionOfInterest box

# The detector's confidence, up to 1
float32 confidence

# Pixels per second relative to the background; x is to the right and y is down
float32 velocity_x
float32 velocity_y
