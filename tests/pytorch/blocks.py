"""Trains four blocks on sequence-first data, with the options that move memory."""

import argparse

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, LENGTH, BATCH = 64, 50, 16


class Model(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(self.block() for _ in range(4))

    def block(self):
        if self.options.recurrent:
            return nn.LSTM(WIDTH, WIDTH)
        return nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, hidden):
        hidden = self.stem(hidden)
        for number, block in enumerate(self.blocks):
            if number < self.options.checkpointed:
                hidden = checkpoint(block, hidden, use_reentrant=False)
            else:
                hidden = block(hidden)
            hidden = hidden[0] if self.options.recurrent else hidden
        return hidden


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--recurrent", action="store_true")
    parser.add_argument("--checkpointed", type=int, default=0)
    parser.add_argument("--passes", type=int, default=1)
    options = parser.parse_args()
    model = Model(options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(8):
        optimizer.zero_grad()
        for _ in range(options.passes):
            model(torch.randn(LENGTH, BATCH, WIDTH)).sum().backward()
        optimizer.step()


if __name__ == "__main__":
    main()
