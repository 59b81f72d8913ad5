import pytest
import torch

from helpers.synthetic import render_seabed
from uw_recon_training.losses import inpainting, restoration
from uw_recon_training.tensors import to_batch


def test_contrast_stretch_maps_2_5_standard_deviations_to_the_range():
    stretched = restoration.stretch_contrast(torch.tensor([0.4, 0.6]).view(1, 1, 1, 2))
    assert stretched.flatten().tolist() == pytest.approx([0.3, 0.7], abs=1e-4)


def test_dark_channel_prior_removes_synthetic_haze():
    torch.manual_seed(0)
    clean = torch.rand(1, 3, 96, 96) * 0.7
    clean[..., :20, :] = 0.9
    hazy = 0.5 * clean + 0.5 * 0.9
    dehazed_error, hazy_error = (
        (image - clean)[..., 70:, :].abs().mean() for image in (restoration.remove_haze(hazy), hazy)
    )
    assert dehazed_error < 0.15 * hazy_error


def test_local_variance_loss_penalizes_noise_more_than_an_edge_of_equal_energy():
    edge, noise = torch.zeros(2, 1, 1, 16, 16)
    edge[..., 8:] = 0.5
    noise[..., ::2] = 0.5 / 15**0.5
    noise_loss, edge_loss = map(restoration.compute_local_variance_loss, (noise, edge))
    assert noise_loss > 2 * edge_loss


def test_fast_ssim_decreases_with_degradation():
    air, blue, turbid = (to_batch([render_seabed(water=w)]) for w in ("air", "blue", "turbid"))
    assert restoration.compute_fast_ssim(air, air) == pytest.approx(1)
    assert restoration.compute_fast_ssim(air, blue) > restoration.compute_fast_ssim(air, turbid)


def test_gradient_penalty_of_a_linear_discriminator_is_analytic():
    discriminator, ones = torch.nn.Conv2d(1, 1, 2, bias=False), torch.ones(1, 1, 2, 2)
    torch.nn.init.constant_(discriminator.weight, 1.5)  # the gradient's norm is 3
    penalty = inpainting.compute_gradient_penalty(discriminator, ones, 0 * ones, hole=ones)
    assert penalty.item() == pytest.approx(4)


def test_relativistic_loss_is_zero_at_a_margin_of_one():
    compute_loss = inpainting.compute_relativistic_margin_loss
    assert compute_loss(torch.full((3,), 5.0), torch.full((3,), 4.0)) == 0
    assert compute_loss(torch.zeros(3), torch.zeros(3)) == 2


def test_generator_and_discriminator_receive_only_their_own_gradients():
    discriminator, real = inpainting.build_discriminator(3, 4), torch.rand(2, 3, 8, 8)
    hole = torch.ones(2, 1, 8, 8)
    for compute_losses in (
        lambda fake: inpainting.compute_relativistic_losses(discriminator, real, fake),
        lambda fake: inpainting.compute_wasserstein_losses(discriminator, real, fake, hole),
    ):
        fake = torch.rand_like(real).requires_grad_()
        inputs = fake, discriminator[0].weight
        has_gradient = [
            [grad is not None for grad in torch.autograd.grad(loss, inputs, allow_unused=True)]
            for loss in compute_losses(fake)
        ]
        assert has_gradient == [[True, False], [False, True]]


def test_contrastive_loss_is_low_only_if_each_output_matches_its_target():
    features = torch.eye(3)[..., None, None]
    assert inpainting.compute_contrastive_loss(features, features) < 0.01
    assert inpainting.compute_contrastive_loss(features.roll(1, 0), features) > 5
