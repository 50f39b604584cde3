"""Which classes the sites hold."""

from collections.abc import Sequence
from difflib import get_close_matches

from ocufed.errors import UserError
from ocufed.forecast.splits import Split
from ocufed.messages import Federation, Total
from ocufed.screening.requests import CountImages, ImageCounts, Offer


def classes_on_offer(federation: Federation, split: Split) -> list[str]:
    return _offered(federation.ask(CountImages(round=0, classes=(), split=split), {}))


def count_images(
    federation: Federation, classes: Sequence[str], split: Split, round: int
) -> ImageCounts:
    """The training images of each class. A class without any is an error."""
    total = federation.ask(CountImages(round=round, classes=tuple(classes), split=split), {})
    offered = _offered(total)
    for name, images in zip(classes, total.sums.images, strict=True):
        if name not in offered:
            nearest = get_close_matches(name, sorted(set(offered) - set(classes)), 1, cutoff=0.8)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise UserError(
                f"None of {', '.join(total.sites)} offers the class {name}.{hint} On offer: "
                f"{', '.join(offered) or 'none'}. A site offers a class once it has 3 patients in "
                "it and 10 in all, or enough to stand out from its privacy noise. "
                "Check the name, and that the class's site is connected."
            )
        if not images:
            raise UserError(
                f"Every patient of {name} is kept for validation or testing. Add more patients."
            )
    return total.sums


def _offered(total: Total[ImageCounts, Offer]) -> list[str]:
    return sorted({name for offer in total.releases.values() for name in offer.classes})
