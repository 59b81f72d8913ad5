# The header of the camera image
std_msgs/Header header

# Every tracked object, whether or not it is masked
Track[] tracks
