"""What a report says at its top."""

from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import report_page
from tests.browser import PHONE, cut_off, opened


def said(content, folder):
    """The findings and the worries for the content of a metrics.json, as a browser shows them."""
    (folder / "report.html").write_bytes(report_page(Metrics.model_validate(content)))
    with opened(folder / "report.html", PHONE) as page:
        page.set_viewport_size({"width": 680, "height": 800})  # the text of an A4 page
        page.emulate_media(media="print")
        assert not cut_off(page)
        return page.inner_text("#findings"), "".join(page.locator("#worries").all_inner_texts())
