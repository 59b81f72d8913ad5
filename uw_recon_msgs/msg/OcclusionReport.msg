# The header of the camera image
std_msgs/Header header

# The fraction of the image that occlusion/mask covers, from 0 to 1
float32 occluded_share

# True if occluded_share exceeds max_occlusion, so the frame was not inpainted
bool blocked

# Sorted by descending area; at most 256
OccludedRegion[] regions
