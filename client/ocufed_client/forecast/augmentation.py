"""The paper's augmentations, on a whole batch at once and on its device.

Images are shaped (scans, 3, rows, columns), in [0, 1]. Each scan gets its own draw.
"""

import torch
from torch import Tensor
from torch.nn import functional


class Augmenter:
    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)

    def __call__(self, images: Tensor) -> Tensor:
        for change in (self.move, self.blur, self.shade, self.add_noise, self.inpaint):
            images = change(images)
        return images

    def move(self, images: Tensor) -> Tensor:
        """Translation, horizontal flip and crop-resize. Sizes are a sign, so the zoom is slight."""
        zoom_x, zoom_y = self._draw(images, 0.9, 1.06), self._draw(images, 0.95, 1.05)
        shift_x, shift_y = self._draw(images, -0.12, 0.12), self._draw(images, -0.1, 0.1)
        flip, tilt = self._draw(images, -1, 1).sign(), self._draw(images, -0.05, 0.05)
        affine = torch.cat([zoom_x * flip, 0 * tilt, shift_x, tilt, zoom_y, shift_y], dim=1)
        grid = functional.affine_grid(affine.view(-1, 2, 3), [*images.shape], align_corners=False)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    def blur(self, images: Tensor) -> Tensor:
        """Anything from a sharper scanner's view to a softer one's, along the depth."""
        soft = images
        for _ in range(2):
            padded = functional.pad(soft, (0, 0, 1, 1), mode="replicate")
            soft = (padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]) / 3
        return images.lerp(soft, self._draw(images, -0.4, 1))

    def shade(self, images: Tensor) -> Tensor:
        """Intensity transformations: fading with depth, gamma, contrast and brightness."""
        depth = torch.linspace(-0.5, 0.5, images.shape[2], device=images.device)[:, None]
        images = images * (1 + self._draw(images, -0.4, 0.4) * depth)
        images = images.clamp(min=1e-4) ** self._draw(images, -0.6, 0.6).exp()
        return images * self._draw(images, 0.8, 1.15) + self._draw(images, -0.08, 0.08)

    def add_noise(self, images: Tensor) -> Tensor:
        """Gaussian noise, fine or coarse, a part of which grows with the signal as speckle does."""
        noise = torch.randn(images.shape, generator=self.generator, device=images.device)
        noise = noise.lerp(noise.roll(1, dims=2), self._draw(images, 0, 0.5))
        spread = self._draw(images, 0, 0.15) + self._draw(images, 0, 0.2) * images
        return (images + spread * noise * self._draw(images, 0, 1.3)).clamp(0, 1)

    def inpaint(self, images: Tensor) -> Tensor:
        """Fill a small box of some scans with the scan's mean."""
        y = torch.linspace(0, 1, images.shape[2], device=images.device)[:, None]
        x = torch.linspace(0, 1, images.shape[3], device=images.device)
        reach = self._draw(images, -0.08, 0.08)  # no box where it is negative
        in_rows = (y - self._draw(images, 0, 1)).abs() < reach
        in_columns = (x - self._draw(images, 0, 1)).abs() < reach
        return torch.where(in_rows & in_columns, images.mean((1, 2, 3), keepdim=True), images)

    def _draw(self, images: Tensor, low: float, high: float) -> Tensor:
        """One uniform number a scan."""
        empty = images.new_empty(len(images), 1, 1, 1)
        return empty.uniform_(low, high, generator=self.generator)
