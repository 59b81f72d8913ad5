"""The ROS 2 node and its clients. Only this package imports rclpy."""
