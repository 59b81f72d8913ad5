# Not yet built. On a Jetson with JetPack 6.2, from the repository's root:
#   docker build -f docker/jetson.Dockerfile --build-arg JETSON_INDEX=URL -t uw_recon_ros .
# URL is a pip index that has torch and torch-tensorrt 2.8 for that JetPack.
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0
ARG JETSON_INDEX
ARG DEBIAN_FRONTEND=noninteractive
SHELL ["bash", "-c"]
ADD --chmod=644 https://raw.githubusercontent.com/ros/rosdistro/master/ros.key /usr/share/keyrings/ros.gpg
ADD https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2204/arm64/cuda-keyring_1.1-1_all.deb /tmp/
# That torch links to CUPTI, cuDSS and cuSPARSELt. cuDSS installs outside the loader's path.
RUN dpkg -i /tmp/cuda-keyring_1.1-1_all.deb \
 && echo "deb [signed-by=/usr/share/keyrings/ros.gpg] http://packages.ros.org/ros2/ubuntu jammy main" \
      > /etc/apt/sources.list.d/ros2.list \
 && apt-get update && apt-get install -y --no-install-recommends \
      build-essential libopenblas0 python3-pip python3-venv ros-humble-ros-base \
      cuda-cupti-12-6 libcudss0-cuda-12 libcusparselt0 \
 && echo /usr/lib/aarch64-linux-gnu/libcudss/12 > /etc/ld.so.conf.d/cudss.conf && ldconfig \
 && rm -rf /var/lib/apt/lists/*
RUN pip3 install --no-cache-dir --index-url "${JETSON_INDEX:?}" 'torch==2.8.*' 'torch-tensorrt==2.8.*'
WORKDIR /opt/uw_recon_ros
COPY . .
RUN . /opt/ros/humble/setup.bash && UV_NO_CACHE=1 make setup EXTRAS=gpu
# The NVIDIA runtime mounts the driver only into a container that asks for it.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=all
ENV VIRTUAL_ENV=/opt/uw_recon_ros/.venv PATH=/opt/uw_recon_ros/.venv/bin:$PATH
ENTRYPOINT ["bash", "-c", ". /opt/uw_recon_ros/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "uw_recon_ros", "pipeline.launch.py"]
