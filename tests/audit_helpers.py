"""A model and images whose exact cost under attack is known."""

import pytest
from PIL import Image

from advcost_audit.attacks import run_attacks
from advcost_audit.audit import Audit
from advcost_audit.findings import Findings
from advcost_audit.options import AuditOptions

MODELS = """
import torch
from torch import nn

class Brightness(nn.Module):
    '''Dark is the first class, and bright the second.'''
    def forward(self, images):
        level = 30 * (self.change(images).mean((1, 2, 3)) - 0.5)
        return self.finish(torch.stack([-level, level], 1))
    def change(self, images): return images
    def finish(self, logits): return logits

def variant(**methods): return type("Variant", (Brightness,), methods)
Cut = variant(change=lambda self, x: x.detach())
Rounded = variant(change=lambda self, x: (x * 64).round() / 64)
Softmax = variant(finish=lambda self, z: z.softmax(1))
Backwards = variant(finish=lambda self, z: -z)
Stuck = variant(finish=lambda self, z: z + torch.tensor([99.0, 0]))
Shy = variant(change=lambda self, x: x + 0.2 * self.training * torch.randn_like(x))
Dropping = variant(change=lambda self, x: self.drop(x), __init__=lambda self: (
    nn.Module.__init__(self), setattr(self, "drop", nn.Dropout()))[0])
"""
MORE = """
Pair = variant(finish=lambda self, z: (z.softmax(1), z))
Steep = variant(change=lambda self, x: x + 3 * (x[:, :1] - x[:, 1:2]))
"""
DARK, BRIGHT = "<b>dark & $x$", "=bright"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Uniform grey images, so the exact cost of an attack is known."""
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "audited.py").write_text(MODELS)  # as it was for the first release's audit
    (directory / "more.py").write_text(MODELS + MORE)
    for level in range(28, 228):
        (directory / "images" / (name := DARK if level < 128 else BRIGHT)).mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (4, 4), level).save(directory / "images" / name / f"<i>{level}.png")
    (directory / "images" / DARK / "broken.png").write_text("not an image")
    (directory / "images" / DARK / "copy.png").write_bytes(
        (directory / "images" / DARK / "<i>30.png").read_bytes()
    )
    (directory / "costs.csv").write_text(
        f"true \\ predicted,{BRIGHT},{DARK},refer\n{BRIGHT},0,50,3\n{DARK},5,0,3\n"
    )
    files = {
        "images": directory / "images",
        "costs": directory / "costs.csv",
        "model": directory / "audited.py:Brightness",
    }
    return {key: str(path) for key, path in files.items()} | {"eps": "12/255", "queries": 40}


def open_audit(inputs, out, variant="Brightness", **changes):
    model = inputs["model"].replace("Brightness", variant)
    model = model.replace("audited.py", "more.py") if f"{variant} =" in MORE else model
    return Audit(AuditOptions(**inputs | {"model": model, "out": out} | changes))


def run_audit(case):
    run_attacks(case)
    return Findings(case.options.get_path("out"))
