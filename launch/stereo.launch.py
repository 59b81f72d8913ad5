"""A stereo pair, with one color correction for both. Outputs are under left/ and right/."""

from uw_recon_ros.ros.launch_description import STEREO_ARGUMENTS, describe_stereo_nodes
from uw_recon_ros.ros.launch_utils import create_launch_description


def generate_launch_description():
    return create_launch_description(STEREO_ARGUMENTS, describe_stereo_nodes)
