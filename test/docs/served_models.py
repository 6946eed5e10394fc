"""Usage: served_models.py KIND FILE. Saves a TorchScript module, and prints its fp32 answers."""

import sys

import torch
from torch import Tensor, nn


class Forking(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.left, self.right = (nn.Linear(512, 512) for _ in range(3))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.stem(inputs)
        later = torch.jit.fork(self.left, hidden)
        return self.right(hidden) + torch.jit.wait(later)


class Sensitive(nn.Module):
    """Its answer is a small difference of large values."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(512, 512)
        nn.init.constant_(self.layer.bias, 1000)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layer(inputs) - 1000


def request(number: int) -> Tensor:
    return torch.arange(64 * 512).mul(number).sin().view(64, 512)


kind, file = sys.argv[1:]
torch.manual_seed(0)
plain = nn.Sequential(nn.Linear(512, 1024), nn.GELU(), nn.LayerNorm(1024), nn.Linear(1024, 64))
model = {"forking": Forking(), "sensitive": Sensitive()}.get(kind, plain).eval()
scripted = torch.jit.trace(model, request(1)) if kind == "traced" else torch.jit.script(model)
(torch.jit.freeze(scripted) if kind == "frozen" else scripted).save(file)
for number in range(1, 9):
    print(model(request(number)).norm().item())
