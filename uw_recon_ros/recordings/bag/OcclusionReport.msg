# The header of the camera image
std_msgs/Header header

# The share of the image that occlusion/mask marks, from 0 to 1
float32 occluded_share

# The share is past max_occlusion, so nothing was filled
bool blocked

# Largest first; at most 256
OccludedRegion[] regions
