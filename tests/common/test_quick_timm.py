import subprocess
import sys

SCRIPT = """
import sys, torch
from ocufed.model.quick_timm import import_timm_for_inference
disable = torch.compiler.disable
import_timm_for_inference()
from ocufed.model.architecture import Architecture
from ocufed.model.network import Backbone
shape = dict(rows=32, columns=32, features=64, frozen_groups=0, frozen_depthwise=False)
network = Backbone.blank(Architecture(encoder="test_convnext", **shape))
network.features(torch.ones(1, 3, 32, 32))
print(any(name.startswith("torch._dynamo") for name in sys.modules))
import torch.nn.attention.flex_attention
print(torch.compiler.disable is disable)
"""


def test_a_network_runs_without_the_compiler_and_torch_is_left_as_it_was():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert printed.split() == ["False", "True"]
