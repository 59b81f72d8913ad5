"""ImageNet weights, for initialization and for perceptual losses."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from uw_recon_ros.errors import InputError


def load_imagenet_weights(
    network: nn.Module, model_name: str, prefixes: tuple[str, ...] = ("",)
) -> None:
    """Load each tensor whose name starts with one of `prefixes` from timm's `model_name`."""
    pretrained = load_file(hf_hub_download(f"timm/{model_name}", "model.safetensors"))
    state_dict = network.state_dict()
    names = [name for name in state_dict if name.startswith(prefixes)]
    missing = [name for name in names if name not in pretrained]
    if missing or not names:
        raise InputError(
            f"timm/{model_name} has no weights for {', '.join(missing[:3] or prefixes)}"
        )
    network.load_state_dict(state_dict | {name: pretrained[name] for name in names})
