# colcon does not look for a package inside another.
build:
  base-paths: [., uw_recon_msgs]
