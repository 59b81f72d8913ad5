import torch
from hypothesis import given
from hypothesis import strategies as st

from uw_recon_training.muon import MIN_NORM, orthogonalize_matrix


@given(st.integers(16, 80), st.integers(16, 80), st.integers(-12, 3), st.integers(0, 999))
def test_singular_values_are_near_one_unless_the_norm_is_below_the_minimum(
    row_count, column_count, exponent, seed
):
    noise = torch.randn(row_count, column_count, generator=torch.Generator().manual_seed(seed))
    u, _, vh = torch.linalg.svd(noise, full_matrices=False)
    gradient = u * torch.logspace(exponent - 1.5, exponent, len(vh)) @ vh
    projected = u.T @ orthogonalize_matrix(gradient) @ vh.T
    singular_values = projected.diag()
    assert torch.allclose(projected, torch.diag(singular_values), atol=0.01)
    if gradient.norm() >= MIN_NORM:
        assert 0.6 < singular_values.min() <= singular_values.max() < 1.25
    else:  # the update scales with the gradient, and keeps its signs
        upper_bound = min(1.25, 500 * gradient.norm() / MIN_NORM)
        assert 0 < singular_values.min() <= singular_values.max() < upper_bound


def test_negligible_gradient_gives_a_negligible_update():
    assert orthogonalize_matrix(1e-14 * torch.eye(24)).abs().max() < 1e-4


def test_dead_units_are_not_updated():
    gradient = torch.zeros(24, 24)
    assert not orthogonalize_matrix(gradient).any()
    gradient[3, 5] = 1e-4
    assert torch.equal(orthogonalize_matrix(gradient) != 0, gradient != 0)
