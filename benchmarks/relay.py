"""The baseline for topics.py: an rclpy node that republishes each frame unchanged."""

import rclpy
from sensor_msgs.msg import Image

rclpy.init()
node = rclpy.create_node("relay")
publisher = node.create_publisher(Image, "restored/image", 3)
node.create_subscription(Image, "image_raw", publisher.publish, 5)
rclpy.spin(node)
