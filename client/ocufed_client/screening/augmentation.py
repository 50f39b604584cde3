"""Augmentations mild enough to keep a microaneurysm or a thin membrane."""

import torch
from torch import Tensor
from torch.nn import functional

from ocufed_client.forecast.augmentation import Augmenter


class PictureAugmenter(Augmenter):
    def __call__(self, images: Tensor) -> Tensor:
        return self.shade(self.move(images))

    def move(self, images: Tensor) -> Tensor:
        """Zoom, rotation, translation and horizontal flip."""
        zoom, angle = self._draw(images, 0.8, 1.05), self._draw(images, -0.2, 0.2)
        across, down = zoom * self._draw(images, -1, 1).sign(), zoom * self._draw(images, 0.9, 1.1)
        top = across * angle.cos(), -across * angle.sin(), self._draw(images, -0.08, 0.08)
        bottom = down * angle.sin(), down * angle.cos(), self._draw(images, -0.1, 0.1)
        affine = torch.cat([*top, *bottom], dim=1).view(-1, 2, 3)
        grid = functional.affine_grid(affine, [*images.shape], align_corners=False)
        return functional.grid_sample(images, grid, align_corners=False)

    def shade(self, images: Tensor) -> Tensor:
        """Gamma and brightness."""
        images = images.clamp(min=1e-4) ** self._draw(images, -0.3, 0.3).exp()
        return (images * self._draw(images, 0.8, 1.2)).clamp(max=1)
