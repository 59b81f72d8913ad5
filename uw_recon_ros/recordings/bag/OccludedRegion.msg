# fish, bubbles, snow, fouling, or external for a region of external_mask
string label

# The bounding box, in pixels of the camera image
sensor_msgs/RegionOfInterest box

# The detector's maximum confidence in the region, up to 1; 1 if no detector was used
float32 confidence
