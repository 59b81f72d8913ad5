"""Message conversion and matching, shared by the node and bag processing. Does not import ROS."""
