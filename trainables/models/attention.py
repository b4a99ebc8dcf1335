"""The self-attention block of SA-TL."""

import torch
from torch import Tensor, nn


class SelfAttention(nn.Module):
    """X + γ·softmax(QKᵀ)V over the positions of a feature map. γ starts at 0, so it starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, max(channels // 8, 1), 1)
        self.key = nn.Conv2d(channels, max(channels // 8, 1), 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, maps: Tensor) -> Tensor:
        query, key, value = self.query(maps).flatten(2), self.key(maps).flatten(2), self.value(maps).flatten(2)
        weights = (query.transpose(1, 2) @ key).softmax(-1)  # The paper has no 1/√d factor.
        return maps + self.gamma * (value @ weights.transpose(1, 2)).reshape_as(maps)
