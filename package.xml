<?xml version="1.0"?>
<package format="3">
  <name>uw_recon_ros</name>
  <version>0.2.0</version>
  <description>Restored and inpainted frames from an underwater camera.</description>
  <maintainer email="maintainers@uw-recon-ros.invalid">The uw_recon_ros developers</maintainer>
  <license>Apache-2.0</license>

  <!-- OpenVINO and the other libraries in setup.py come from pip: see docs/vehicle.md. -->
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-tqdm</exec_depend>
  <exec_depend>python3-venv</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>uw_recon_msgs</exec_depend>

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
