"""One camera: ros2 launch uw_recon_ros pipeline.launch.py image:=/camera/image_raw"""

from uw_recon_ros.ros.launch_description import PIPELINE_ARGUMENTS, describe_pipeline_nodes
from uw_recon_ros.ros.launch_utils import create_launch_description


def generate_launch_description():
    return create_launch_description(PIPELINE_ARGUMENTS, describe_pipeline_nodes)
