# Not yet built. From the repository's root: docker build -f docker/desktop.Dockerfile -t uw_recon_ros .
# torch installs CUDA 13, which requires driver 580 or later. For an older one: --build-arg TORCH='2.8.*'
FROM ros:jazzy-ros-base
ARG TORCH='2.*'
SHELL ["bash", "-c"]
RUN apt-get update && apt-get install -y --no-install-recommends make python3-venv \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/uw_recon_ros
COPY . .
RUN echo "torch==$TORCH" > /tmp/constraints.txt && . /opt/ros/jazzy/setup.bash \
 && UV_NO_CACHE=1 UV_CONSTRAINT=/tmp/constraints.txt make setup EXTRAS=gpu
# The NVIDIA runtime mounts the driver only into a container that asks for it.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV VIRTUAL_ENV=/opt/uw_recon_ros/.venv PATH=/opt/uw_recon_ros/.venv/bin:$PATH
ENTRYPOINT ["bash", "-c", ". /opt/uw_recon_ros/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "uw_recon_ros", "pipeline.launch.py"]
