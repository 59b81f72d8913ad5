"""Reading, processing and writing of bags, videos and image files. Does not depend on ROS."""
