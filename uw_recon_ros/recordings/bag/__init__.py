"""Reading and writing of ROS 1 and ROS 2 bags with `rosbags` and `mcap`. Does not depend on ROS."""
