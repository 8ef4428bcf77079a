"""The baselines for all nodes at once, in NumPy. Where a method has another form than ours, it is written in that."""

import numpy as np


def train(method, matrix, gradients, start, steps):
    """`matrix(t)` is round t's W, and `gradients(x, t)` gives each node's gradient at its row of x."""
    x = u = last_x = start
    nodes = len(x)
    momentum = last_g = last_momentum = s = dual = estimates = np.zeros_like(x)
    weights = np.ones((nodes, 1))
    for t in range(steps):
        w, g = matrix(t), gradients(x, t)
        lr = method.lr / 10 ** sum(drop <= t for drop in method.lr_drops)
        if method.name == "allreduce-sgd":
            g = g.mean(0)
        if method.name == "gradient-tracking":
            s, last_g = (matrix(t - 1) @ s if t else s) + g - last_g, g
            g = s
        momentum = (1 - method.gamma) * momentum + method.gamma * g
        direction = momentum + method.weight_decay * x
        stepped = x - lr * direction
        match method.name:
            case "allreduce-sgd":
                x = stepped
            case "local-sgd":
                x = stepped if (t + 1) % method.period else np.tile(stepped.mean(0), (nodes, 1))
            case "gradient-tracking":
                x = w @ stepped
            case "exact-diffusion" if method.lr_drops:
                # The primal-dual form, whose dual does not depend on the learning rate.
                phi = stepped - lr * dual
                x = (np.eye(nodes) + w) / 2 @ phi
                dual = dual + (np.eye(nodes) - w) / (2 * lr) @ phi
            case "exact-diffusion":
                x, last_x = (np.eye(nodes) + w) / 2 @ (2 * x - last_x - lr * (direction - last_momentum)), x
                last_momentum = direction
            case "sgp":
                edges = (w != 0) | np.eye(nodes, dtype=bool)
                p = edges / edges.sum(0)
                u, weights = p @ (u - lr * direction), p @ weights
                x = u / weights
            case "choco-sgd":
                unsent = stepped - estimates
                estimates = estimates + unsent * (np.abs(unsent) == np.abs(unsent).max(1, keepdims=True))
                x = stepped + 0.15 * (w - np.eye(nodes)) @ estimates
            case "async-gossip":
                # Where all nodes are equally fast, and each message arrives within a step.
                x = w @ x - lr * direction
    return x
