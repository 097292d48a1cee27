"""The graph models that ours is timed against, built from torchdeq and PyTorch Geometric."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, global_mean_pool
from torchdeq import get_deq


class TorchdeqLayer(nn.Module):
    """The graph preset's equations, with the stimulus computed once and our layer's weights."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        width, heads, steps = ours.hidden_dim, ours.local.heads, int(ours.config.max_iter)
        self.stimulus, self.norm, gate = ours.input_injection, ours.norm, ours.global_term
        self.query, self.key, self.value = gate.W_gate_q, gate.W_gate_k, gate.W_global
        self.conv = GATConv(width, width // heads, heads, add_self_loops=False, bias=False)
        self.conv.load_state_dict(
            {
                "lin.weight": ours.local.node_proj.weight,
                "att_src": ours.local.attn_src[None],
                "att_dst": ours.local.attn_dst[None],
            }
        )
        self.alpha = ours.config.alpha
        self.deq = get_deq(f_max_iter=0, grad=steps, tau=self.alpha, eval_f_max_iter=steps, f_tol=0)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None) -> Tensor:
        stimulus = self.stimulus(x)

        def field(z: Tensor) -> Tensor:
            y = z.tanh()
            mean = global_mean_pool(y, batch)
            score = (self.query(mean) * self.key(mean)).sum(1, keepdim=True)
            shared = torch.sigmoid(score / math.sqrt(y.shape[1])) * self.value(mean)
            total = (
                stimulus + self.conv(y, edge_index) + (shared if batch is None else shared[batch])
            )
            out: Tensor = self.norm(total.relu())
            return out

        states, _ = self.deq(field, torch.zeros_like(stimulus), solver_kwargs={"tau": self.alpha})
        state: Tensor = states[-1]
        return state


class TorchdeqNetwork(nn.Module):
    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TorchdeqLayer(layer) for layer in ours.layers)
        self.head = ours.head

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, edge_index, batch).tanh()
        out: Tensor = self.head(x)
        return out


class PlainGAT(nn.Module):
    """``depth`` GATConv layers of width 64 with four heads, and a linear head."""

    def __init__(self, in_dim: int, out_dim: int, depth: int) -> None:
        super().__init__()
        widths = [in_dim] + [64] * depth
        self.convs = nn.ModuleList(GATConv(a, b // 4, heads=4) for a, b in pairwise(widths))
        self.head = nn.Linear(64, out_dim)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        out: Tensor = self.head(x)
        return out
