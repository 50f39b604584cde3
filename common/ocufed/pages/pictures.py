"""Pictures that live inside a page."""

import base64
import io

from PIL import Image

from ocufed.messages import Array


def data_address(pixels: Array, quality: int = 70) -> str:
    picture = io.BytesIO()
    Image.fromarray(pixels).save(picture, "JPEG", quality=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}"
