import numpy as np
import pytest
from skimage import color
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from helpers.synthetic import render_seabed
from uw_recon_training import metrics


def test_psnr_and_ssim_match_scikit_image():
    a, b = render_seabed(), render_seabed(water="air")
    expected_ssim = structural_similarity(
        a, b, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert metrics.compute_psnr(a, b) == pytest.approx(peak_signal_noise_ratio(a, b))
    assert metrics.compute_ssim(a, b) == pytest.approx(expected_ssim, abs=1e-4)


def test_uciqe_matches_its_definition_in_scikit_image_lab():
    lightness, chroma, _ = color.lab2lch(color.rgb2lab(render_seabed())).reshape(-1, 3).T / 100
    contrast = np.ptp(np.percentile(lightness, (1, 99)))
    saturation = np.sin(np.arctan2(chroma, lightness))
    expected = 0.4680 * chroma.std() + 0.2745 * contrast + 0.2576 * saturation.mean()
    assert metrics.compute_uciqe(render_seabed()) == pytest.approx(expected, abs=2e-3)


def test_uiqm_matches_analytic_values():
    flat = np.full((10, 10, 3), (130, 100, 75), np.uint8)  # red - green = 30, yellow - blue = 40
    assert metrics.compute_uicm(flat) == pytest.approx(-0.0268 * 50)
    ramp = np.broadcast_to(np.arange(50, 150, 10, np.uint8)[:, None], (10, 10, 3))
    log_edge_ratio = np.log((80 * 130) / (40 * 50))  # Sobel is 80 inside, and 40 at both borders
    michelson = 90 / 190
    expected = 0.2953 * 2 * log_edge_ratio - 3.5753 * michelson * np.log(michelson)
    assert metrics.compute_uiqm(ramp) == pytest.approx(expected)
