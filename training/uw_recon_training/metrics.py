"""Image quality metrics. Images are RGB, HWC, uint8."""

import cv2
import numpy as np

BLOCK_SIZE = 10  # pixels, for UISM and UIConM


def compute_psnr(image: np.ndarray, reference: np.ndarray) -> float:
    """Return the PSNR in dB of two pixel arrays of any shape, capped at 100."""
    mse = np.square(image.astype(np.float64) - reference).mean()
    return float(min(100, 10 * np.log10(255**2 / max(mse, 1e-12))))


def compute_ssim(image: np.ndarray, reference: np.ndarray) -> float:
    """Return SSIM (Wang et al., 2004) with an 11x11 Gaussian window, averaged over the channels."""
    a, b = image.astype(np.float64), reference.astype(np.float64)
    mean_a, mean_b, mean_squares, mean_product = (
        cv2.GaussianBlur(x, (11, 11), 1.5)[5:-5, 5:-5] for x in (a, b, a * a + b * b, a * b)
    )
    squared_means, product_of_means = mean_a * mean_a + mean_b * mean_b, mean_a * mean_b
    c1, c2 = 2.55**2, 7.65**2
    luminance = (2 * product_of_means + c1) / (squared_means + c1)
    structure = (2 * (mean_product - product_of_means) + c2) / (mean_squares - squared_means + c2)
    return float((luminance * structure).mean())


def compute_block_extrema(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the maximum of each complete block, over all channels."""
    row_count, column_count = len(values) // BLOCK_SIZE, values.shape[1] // BLOCK_SIZE
    cropped = values[: row_count * BLOCK_SIZE, : column_count * BLOCK_SIZE]
    blocks = cropped.reshape(row_count, BLOCK_SIZE, column_count, -1)
    return blocks.min((1, 3)), blocks.max((1, 3))


def compute_uicm(rgb: np.ndarray) -> float:
    """Return UIQM's colorfulness term, using the 10% trimmed means of the opponent colors."""
    red, green, blue = rgb.reshape(-1, 3).astype(np.float64).T
    opponent_colors, trim_count = np.sort([red - green, (red + green) / 2 - blue]), len(red) // 10
    means = opponent_colors[:, trim_count : len(red) - trim_count].mean(1, keepdims=True)
    variance = np.square(opponent_colors - means).mean(1).sum()
    return float(-0.0268 * np.linalg.norm(means) + 0.1586 * np.sqrt(variance))


def compute_uism(rgb: np.ndarray) -> float:
    """Return UIQM's sharpness term: the enhancement measure of each Sobel-weighted channel."""
    total = 0.0
    channels = cv2.split(rgb.astype(np.float64))
    for weight, channel in zip((0.299, 0.587, 0.114), channels, strict=True):
        gradients = (
            cv2.Sobel(channel, -1, dx, dy, borderType=cv2.BORDER_REFLECT)
            for dx, dy in ((1, 0), (0, 1))
        )
        low, high = compute_block_extrema(np.hypot(*gradients) * channel)
        total += weight * 2 * np.log(high[low > 0] / low[low > 0]).sum() / low.size
    return total


def compute_uiconm(rgb: np.ndarray) -> float:
    """Return UIQM's contrast term: the entropy of the blocks' Michelson contrast, without PLIP."""
    low, high = compute_block_extrema(rgb.astype(np.float64))
    michelson = (high - low)[high > low] / (high + low)[high > low]
    return float(-(michelson * np.log(michelson)).sum() / low.size)


def compute_uiqm(rgb: np.ndarray) -> float:
    """Return UIQM (Panetta, Gao and Agaian, 2016). Published values differ by implementation."""
    return 0.0282 * compute_uicm(rgb) + 0.2953 * compute_uism(rgb) + 3.5753 * compute_uiconm(rgb)


def compute_uciqe(rgb: np.ndarray) -> float:
    """Return UCIQE (Yang and Sowmya, 2015), with CIELAB / 100 and saturation C / hypot(C, L)."""
    lab = cv2.cvtColor(rgb.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    lightness, a, b = lab.reshape(-1, 3).T / 100
    chroma, (low, high) = np.hypot(a, b), np.percentile(lightness, (1, 99))
    saturation = chroma / np.maximum(np.hypot(chroma, lightness), 1e-6)
    return float(0.4680 * chroma.std() + 0.2745 * (high - low) + 0.2576 * saturation.mean())


def compute_clipped_fraction(raw: np.ndarray, restored: np.ndarray) -> float:
    """Return the fraction of pixels with a channel at 0 or 255 that was over 2 levels from it."""
    clipped = ((restored == 0) & (raw > 2)) | ((restored == 255) & (raw < 253))
    return float(clipped.any(2).mean())
