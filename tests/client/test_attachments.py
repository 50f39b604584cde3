import numpy as np

from ocufed_client.attachments import AttachmentCache


def test_only_a_request_with_attachments_pushes_others_out():
    cache, sent = AttachmentCache(), {name: np.zeros(1) for name in "abc"}
    cache.resolve({name: name for name in sent}, sent)
    assert cache.resolve({}, {}) == {} and cache.digests() == set("abc")
    cache.resolve({"model": "d"}, {"d": np.zeros(1)})
    assert cache.digests() == set("bcd")
