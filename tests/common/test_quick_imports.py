"""Each script runs in a new process, since torch is already loaded in this one."""

import subprocess
import sys

import pytest

START = """
import sys
from ocufed.model.quick_imports import import_for_inference
import_for_inference()
import torch
from ocufed.model.architecture import Architecture
from ocufed.model.network import Backbone
from ocufed.model.outline import outlined

def run(encoder):
    shape = dict(rows=32, columns=32, features=64, frozen_groups=0, frozen_depthwise=False)
    Backbone.blank(Architecture(encoder=encoder, **shape)).features(torch.ones(1, 3, 32, 32))
"""


def printed(script):
    return subprocess.check_output([sys.executable, "-c", START + script], text=True).split()


@pytest.mark.parametrize("encoder", ["convnext_atto", "vit_small_patch14_reg4_dinov2"])
def test_the_usual_encoders_run_without_the_slow_imports(encoder):
    slow = "torch._dynamo", "torch._refs", "torchvision.models", "huggingface_hub"
    assert printed(f"run({encoder!r}); print(*sys.modules.keys() & {slow})") == []


def test_whatever_was_deferred_is_there_once_it_is_used():
    script = """
run("resnet10t")
with outlined():
    torch.ones(2).flip(0)
import numpy.testing, timm.data, torch.nn.attention.flex_attention, torchvision
numpy.testing.assert_equal(1, 1)
print(torch.compiler.disable.__name__, torch.export.export.__name__)
print(timm.data.Mixup.__name__, torchvision.ops.nms.__name__)
"""
    assert printed(script) == ["disable", "export", "Mixup", "nms"]
