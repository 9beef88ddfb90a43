"""A model whose weights would stay after `del net`."""

import torch

import tallygrad

net = torch.nn.Linear(8, 1)
adam = torch.optim.Adam(net.parameters())
output = net(torch.randn(4, 8))
tallygrad.who_holds(net)
