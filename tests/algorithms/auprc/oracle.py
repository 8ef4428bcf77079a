"""Every gradient method for all nodes at once: matrices, double precision and autograd.

It is written from the equations, and shares only the drawn rows and the first weights with the real code.
"""

import math

import torch
from torch.nn import functional


def mlp_scores(x, inputs, hidden):
    first, first_bias, last, last_bias = x.split([hidden * inputs.shape[1], hidden, hidden, 1])
    return (inputs @ first.view(hidden, -1).T + first_bias).relu() @ last + last_bias


def pair_loss(method, h_i, h_j):
    if method.surrogate == "squared-hinge":
        return (method.margin + (method.rho * h_j).sigmoid() - (method.rho * h_i).sigmoid()).clamp(min=0) ** 2
    return {"sigmoid": torch.sigmoid, "softplus": functional.softplus}[method.surrogate](method.rho * (h_j - h_i))


def inner(method, scores, labels, i, sample):
    """g_i: the positive's own term, and each other sampled row standing for n / |S| rows."""
    terms = [(1, i)] + [(len(scores) / len(sample), j) for j in sample if j != i]
    return sum(w * pair_loss(method, scores[i], scores[j]) * scores.new_tensor([labels[j], 1]) for w, j in terms)


def outer_gradient(u):
    u = u.detach().clone().requires_grad_()
    return torch.autograd.grad(-u[0] / u[1], u)[0]


def track_ranks(method, memory, g, labels):
    """Updates a node's memory, a dict by row, and returns the estimate to use for each sampled positive."""
    m, n, zero = int(sum(labels)), len(labels), torch.zeros(2, dtype=torch.float64)
    if method.name in ("slate", "slate-m"):
        return g
    if method.name in ("gp-dscgd", "gt-dscgd"):
        mean = sum(g.values()) / len(g)
        memory["u"] = (1 - method.beta) * memory.get("u", mean) + method.beta * mean
        return dict.fromkeys(g, memory["u"])
    if method.name == "soap":
        for i in g:
            memory[i] = (1 - method.beta) * memory.get(i, zero) + method.beta * g[i]
        return memory
    beta = method.beta or 0.5 * len(g) / m
    for i in (row for row in range(n) if labels[row]):
        memory[i] = (1 - beta) * memory.get(i, zero) + beta * m / len(g) * g.get(i, zero)
        if method.name == "moap-v2":
            assert method.surrogate == "sigmoid"
            memory[i] = memory[i].clamp(torch.tensor([0, 0.5]), torch.tensor([m, n]))
    return memory


def node_gradient(method, x, shard, drawn, memory, warming, hidden):
    (inputs, labels), (b, s) = shard, drawn
    x = x.clone().requires_grad_()
    scores = mlp_scores(x, inputs, hidden)
    if method.name != "dsgd" and not b:
        return torch.zeros_like(x)
    if method.name == "dsgd" or warming:
        loss = functional.binary_cross_entropy_with_logits(scores[b + s], torch.tensor(labels).double()[b + s])
    else:
        g = {i: inner(method, scores, labels, i, s) for i in b}
        u = track_ranks(method, memory, {i: value.detach() for i, value in g.items()}, labels)
        loss = sum(g[i] @ outer_gradient(u[i]) for i in b) / len(b)
    return torch.autograd.grad(loss, x)[0]


def learning_rate(method, t, warmup):
    if t < warmup:
        return method.warmup_lr
    if method.lr_schedule == "cosine":
        return method.lr * math.cos(math.pi / 2 * t / method.lr_horizon) ** 2
    return method.lr / 10 ** len([drop for drop in method.lr_drops if drop <= t])


def train(method, w, x0, shards, draw, steps, hidden):
    """`draw(k, t)` gives the rows of B and of S. Returns the nodes' parameters, one row each."""
    x = x0.repeat(len(w), 1)
    memories = [{} for _ in w]
    tracker = last_v = torch.zeros_like(x)
    warmup = getattr(method, "warmup_steps", 0)
    for t in range(steps):
        if t in (0, warmup):
            momentum = squares = torch.zeros_like(x)
        v = torch.stack(
            [node_gradient(method, x[k], shards[k], draw(k, t), memories[k], t < warmup, hidden) for k in range(len(w))]
        )
        if method.name in ("soap", "moap-v2"):
            v = v.mean(0).expand_as(x)
        if method.name == "gt-dscgd":
            tracker, last_v = w @ tracker + v - last_v, v
            v = tracker
        momentum = (1 - method.gamma) * momentum + method.gamma * v
        squares = 0.999 * squares + 0.001 * v**2
        if method.name == "slate-m":
            momentum, squares = w @ momentum, w @ squares
        direction = momentum
        if method.optimizer == "adam":
            age = t + 1 if t < warmup else t + 1 - warmup
            direction = momentum / (1 - (1 - method.gamma) ** age) / ((squares / (1 - 0.999**age)).sqrt() + 1e-8)
        change = learning_rate(method, t, warmup) * (direction + method.weight_decay * x)
        if method.name in ("gp-dscgd", "gt-dscgd"):
            x = x + method.step_share * (w @ x - change - x)
        elif method.name in ("soap", "moap-v2") or (t + 1) % getattr(method, "period", 1):
            x = x - change
        else:
            x = w @ (x - change)
    return x
