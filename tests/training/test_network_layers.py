import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from uw_recon_ros.models import Bundle
from uw_recon_ros.networks.attention import CoherenceLayer, EnvironmentAttention
from uw_recon_ros.networks.inpainter import Inpainter
from uw_recon_ros.networks.restorer import PAPER_DILATIONS, Restorer
from uw_recon_training.config import load_config


def compute_reference_coherence(features, hole):
    """Return the result of the paper's patch-by-patch loop, with a soft best match."""
    patches, in_hole = features[0].flatten(1).T, hole.flatten() > 0
    known, result = patches[~in_hole], patches.clone()
    for i in in_hole.nonzero().flatten().tolist():
        similarity = F.cosine_similarity(patches[i, None], known)
        match = (CoherenceLayer.sharpness * similarity).softmax(0) @ known
        match_weight = similarity.max().clamp_min(1e-2)
        previous_weight = F.cosine_similarity(patches[i], patches[i - 1], 0).relu() if i else 0
        weighted_sum = previous_weight * result[i - 1] + match_weight * match
        result[i] = weighted_sum / (previous_weight + match_weight)
    return result.T.reshape(features.shape)


@given(st.integers(2, 9), st.integers(2, 9), st.integers(0, 999))
def test_coherence_scan_matches_the_reference_loop(height, width, seed):
    torch.manual_seed(seed)
    features = torch.randn(1, 8, height, width) + 1
    hole = (torch.rand(1, 1, height, width) < 0.7).float()
    hole[..., -1, -1] = 0
    expected = compute_reference_coherence(features, hole)
    assert torch.allclose(CoherenceLayer()(features, hole), expected, atol=5e-3)


@torch.no_grad()
def test_attention_copies_only_from_outside_the_hole():
    torch.manual_seed(0)
    layer, hole = EnvironmentAttention(4), torch.zeros(1, 1, 8, 8)
    hole[..., 2:6, 2:6] = 1
    features = (1 + 8 * hole).expand(1, 4, 8, 8)
    expected = layer.fuse(torch.ones(1, 8, 8, 8))
    assert torch.allclose(layer(features, hole) - features, expected, atol=1e-3)


@torch.no_grad()
def test_inpainter_preserves_known_pixels_and_ignores_hole_pixels():
    network, image = Inpainter((4, 4, 4, 4)).eval(), torch.rand(1, 3, 32, 32)
    torch.nn.init.normal_(network.fine.head.weight)
    hole = (torch.rand(1, 1, 32, 32) < 0.3).float()
    (output,), (masked_input_output,) = network(image, hole), network(image * (1 - hole), hole)
    assert torch.equal(output, masked_input_output)
    assert torch.equal(output * (1 - hole), image * (1 - hole))


def test_paper_preset_has_the_published_architecture():
    network = Restorer(**load_config("restorer-paper", ["data=x", "out=x"]).network)
    bottleneck_shapes = []
    network.middle[0].register_forward_hook(
        lambda module, inputs, output: bottleneck_shapes.append(output.shape)
    )
    (image,) = network(torch.rand(1, 3, 64, 96))
    assert (bottleneck_shapes, image.shape) == ([(1, 256, 4, 6)], (1, 3, 64, 96))
    assert PAPER_DILATIONS == (2, 2, 2, 4, 4, 4, 1)


@pytest.mark.parametrize("option", ["attention", "sos", "gated_fusion", "smoothed_dilation"])
def test_each_ablation_changes_the_output(option):
    torch.manual_seed(0)
    complete, ablated = Restorer("pixels", (8, 8)), Restorer("pixels", (8, 8), **{option: False})
    for parameter in complete.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    ablated.load_state_dict(complete.state_dict(), strict=False)
    image = torch.rand(1, 3, 32, 32)
    assert not torch.allclose(complete(image)[0], ablated(image)[0], atol=1e-5)


def test_restorer_is_initialized_from_one_with_fewer_or_more_dilated_blocks():
    shipped, image = Bundle().load_network("restorer"), torch.rand(1, 3, 64, 64)
    deep, shallow = Restorer(), Restorer(dilations=(2, 2, 2), gated_fusion=False)
    deep.load_weights_from(shipped)
    shallow.load_weights_from(deep)
    for network in deep, shallow:
        torch.testing.assert_close(network(image), shipped(image), atol=2e-3, rtol=0)
    with pytest.raises(RuntimeError):
        Restorer(output="pixels").load_weights_from(shipped)
