from glob import glob

from setuptools import find_packages, setup

setup(
    name="uw_recon_ros",
    version="0.2.0",
    description="Restored and inpainted frames from an underwater camera, on ROS 2 or from files",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["uw_recon_ros*"]) + find_packages("training"),
    package_dir={"uw_recon_training": "training/uw_recon_training"},
    package_data={
        "uw_recon_ros": [
            "py.typed",
            "backends/*.jpg",
            "models/default/*",
            "ros/*.xml",
            "recordings/report/*.html",
            "recordings/bag/*.msg",
        ],
        "uw_recon_training": ["presets/*", "splits/*.txt", "splits/suim-bubbles/*"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/uw_recon_ros"]),
        ("share/uw_recon_ros", ["package.xml"]),
        ("share/uw_recon_ros/launch", glob("launch/*.py")),
        ("share/uw_recon_ros/config", glob("config/*")),
    ],
    install_requires=[
        "av>=17",  # for VideoFrame.color_primaries
        "coverage>=7.6.1",  # Numba fails to import with the older apt version that ROS uses
        "imagecodecs>=2025.3.30",  # for tifffile; this version supports Python 3.10 and NumPy 1
        "jinja2>=3",
        "lz4",
        "mcap>=1.2",
        "numba>=0.61",
        "numpy>=1.24",
        "opencv-python-headless>=4.10",
        "openvino>=2025.1",
        "pillow>=9.4",
        "pyyaml",
        "rosbags>=0.11.9,<0.12",
        "safetensors>=0.4",
        "tifffile",
        "tqdm",
        "zstandard",
    ],
    extras_require={
        "gpu": ["torch>=2.8", "torch-tensorrt>=2.8,<2.16"],
        "train": [
            "accelerate>=1",
            "huggingface_hub",
            "omegaconf",
            "onnx",
            "onnxscript",
            "tensorboard",
            "torch>=2.8",
            "transformers",
        ],
        "dev": [
            "evo",
            "hypothesis",
            "import-linter",
            "mypy",
            "playwright",
            "psutil",
            "pycolmap",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-image",
            "torch>=2.8",
            "types-PyYAML",
        ],
    },
    entry_points={
        "console_scripts": [
            "pipeline_node = uw_recon_ros.ros.main:main",
            "bag_player = uw_recon_ros.ros.tools.bag_player:main",
            "uw-recon = uw_recon_ros.cli.main:main",
            "uw-recon-train = uw_recon_training.cli:main",
        ]
    },
)
