"""A wide spread of ordinary modules, each against a plain torch loop."""

import copy
import warnings

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

import gossiplab
from runners.tasks.modules.flat_module import count_flops
from runners.tasks.modules.models import Model
from runners.tasks.supervised.row_model import RowModel

STEPS, LR = 3, 0.05
ROWS = torch.randn(12, 8, generator=torch.Generator().manual_seed(0))
CLASSES = torch.arange(12) % 3


class Net(nn.Module):
    """A module of any parts, and a function of it and the rows."""

    def __init__(self, function, buffers=(), **parts):
        super().__init__()
        self.function, self.head = function, nn.Linear(8, 3)
        for name, part in parts.items():
            setattr(self, name, part)
        for name, buffer in dict(buffers).items():
            self.register_buffer(name, buffer)

    def forward(self, rows):
        return self.head(self.function(self, rows).reshape(len(rows), 8))


def through(*layers, shape=(8,)):
    return Net(lambda net, rows: net.layers(rows.view(-1, *shape)), layers=nn.Sequential(*layers))


def block():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())


def checkpointed(reentrant):
    def function(net, rows):
        return checkpoint(net.block, net.first(rows), use_reentrant=reentrant)

    return Net(function, first=nn.Linear(8, 8), block=block())


def tied():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return through(first, nn.Tanh(), second)


def frozen_backbone(whole_in_eval):
    net = through(block().requires_grad_(False).eval(), nn.Linear(8, 8))
    return net.eval() if whole_in_eval else net


def counting(net, rows):
    if net.training:
        net.count, net.history = net.count + 1, torch.cat([net.history, rows.mean()[None]])
        net.cache = rows.mean(0) if net.cache is None else 0.5 * net.cache
    return rows * net.count + net.history.sum() + (0 if net.cache is None else net.cache)


def hooked():
    net = through(nn.Linear(8, 8))
    net.layers[0].weight.register_hook(lambda gradient: gradient.triu())
    net.layers.register_forward_hook(lambda layer, inputs, output: output.relu())
    return net


def listed():
    net = Net(lambda net, rows: rows @ net.plain_list[0], weight=nn.Parameter(torch.eye(8)))
    net.plain_list = [net.weight]
    return net


def older(wrap):
    with warnings.catch_warnings(action="ignore"):
        return through(wrap(nn.Linear(8, 8)))


def looking_up(embedding):
    return Net(lambda net, rows: net.table((rows[:, :2] > 0).long() + 2 * (rows[:, 2:4] > 0)), table=embedding)


def recurrent(layer):
    return Net(lambda net, rows: net.layer(rows.view(-1, 2, 4))[0], layer=layer)


def odd_buffers(net, rows):
    masked = (rows[:, :, None] + net.mask).softmax(-1)[:, -1] * net.flags * net.half_.float()
    return masked + (rows * net.turn).real + (net.links @ rows.T).T + rows[:, net.order] + net.gap.nan_to_num()


MODULES = {
    "checkpoint": lambda: checkpointed(False),
    "reentrant checkpoint": lambda: checkpointed(True),
    "tied": tied,
    "one layer twice": lambda: through(*[block()] * 2),
    "frozen backbone": lambda: frozen_backbone(False),
    "frozen backbone, all in eval": lambda: frozen_backbone(True),
    "frozen statistics": lambda: through(block().eval()),
    "weight norm": lambda: through(parametrizations.weight_norm(nn.Linear(8, 8))),
    "spectral norm": lambda: through(parametrizations.spectral_norm(nn.Linear(8, 8))),
    "orthogonal": lambda: through(parametrizations.orthogonal(nn.Linear(8, 8))),
    "older weight norm": lambda: older(nn.utils.weight_norm),
    "older spectral norm": lambda: older(nn.utils.spectral_norm),
    "pruned": lambda: older(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)),
    "hooks": hooked,
    "parameter in a list": listed,
    "unused parameter": lambda: Net(lambda net, rows: rows, spare=nn.Linear(2, 2)),
    "complex parameter": lambda: Net(
        lambda net, rows: torch.fft.ifft(torch.fft.fft(rows) * net.filter).real * net.odd,
        odd=nn.Parameter(torch.ones(())),
        filter=nn.Parameter(torch.randn(8, dtype=torch.complex64)),
    ),
    "embedding": lambda: looking_up(nn.Embedding(4, 4, padding_idx=0)),
    "sparse embedding": lambda: looking_up(nn.Embedding(4, 4, sparse=True)),
    "max_norm": lambda: looking_up(nn.Embedding(4, 4, max_norm=0.5)),
    "embedding bag": lambda: looking_up(nn.EmbeddingBag(4, 8)),
    "lstm": lambda: recurrent(nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True)),
    "gru": lambda: recurrent(nn.GRU(4, 4, batch_first=True)),
    "encoder": lambda: through(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), shape=(2, 4)),
    "convolutions": lambda: through(nn.Conv1d(2, 4, 3), nn.PReLU(), nn.ConvTranspose1d(4, 2, 3), shape=(2, 4)),
    "norms": lambda: through(
        nn.InstanceNorm1d(2, affine=True, track_running_stats=True),
        nn.BatchNorm1d(2, momentum=None),
        nn.BatchNorm1d(2, track_running_stats=False),
        nn.GroupNorm(1, 2),
        nn.RMSNorm(4),
        shape=(2, 4),
    ),
    "buffers that are assigned, grow and start as None": lambda: Net(
        counting, {"count": torch.tensor(0), "history": torch.zeros(0), "cache": None}
    ),
    "buffers of every kind": lambda: Net(
        odd_buffers,
        {
            "mask": torch.full((8, 8), -torch.inf).triu(1),
            "flags": torch.arange(8) > 2,
            "half_": torch.full((8,), 0.3, dtype=torch.bfloat16),
            "turn": torch.randn(8, dtype=torch.complex64),
            "links": torch.eye(8).to_sparse(),
            "order": torch.randperm(8),
            "gap": torch.tensor(torch.nan),
        },
    ),
}


def loss(model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


def plain_loop(module, rows=ROWS, classes=CLASSES):
    optimizer = torch.optim.SGD([each for each in module.parameters() if each.requires_grad], LR)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(module, (rows, classes)).backward()
        optimizer.step()
    return module.eval()


def train(out, model, nodes=1, **settings):
    algorithm = {"name": "allreduce-sgd", "batch_size": "all", "lr": LR, "lr_drops": []}
    settings = {"steps": STEPS, "eval_every": 2, "topology": {"nodes": nodes}, "algorithm": algorithm} | settings
    return gossiplab.run(model=model, out=out, device="cpu", **settings)


def assert_same_weights(run, module, **tolerances):
    for name, expected in module.state_dict().items():
        if expected.layout == torch.strided:
            found = torch.from_numpy(run.weights[name]).to(expected.dtype)
            torch.testing.assert_close(found, expected, equal_nan=True, msg=name, **tolerances)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_trains_resumes_saves_and_predicts_as_in_plain_torch(name, tmp_path):
    torch.manual_seed(0)
    module = MODULES[name]()
    # Two nodes with the same rows, which take turns with the one module.
    settings = {"data": [TensorDataset(ROWS, CLASSES)] * 2, "loss": loss, "nodes": 2}
    train(tmp_path, module, steps=1, **settings)
    run = train(tmp_path, module, resume=True, **settings)
    assert_same_weights(run, plain_loop(module))
    assert (run.summary["warnings"], run.summary["resumed"][0]["step"]) == ([], 1)
    np.testing.assert_allclose(run.predict(ROWS).iloc[:, 1:], module(ROWS).detach(), atol=1e-5)


@pytest.mark.parametrize("name", ["checkpoint", "reentrant checkpoint", "frozen backbone", "buffers of every kind"])
def test_so_does_it_on_a_table(name, tmp_path):
    torch.manual_seed(0)
    module, table = MODULES[name](), (ROWS, CLASSES)
    run = train(tmp_path, module, task="multiclass", data={"path": table, "test_path": table, "standardise": False})
    assert_same_weights(run, plain_loop(module))
    np.testing.assert_allclose(run.predict(ROWS)["probability_1"], module(ROWS).softmax(1).amax(1).detach(), atol=1e-5)


def test_one_of_torchvisions_models(tmp_path):
    from torchvision.models import get_model

    torch.manual_seed(0)
    module, images = get_model("shufflenet_v2_x0_5", num_classes=3).double(), torch.randn(12, 3, 32, 32).double()
    settings = {"data": (images, CLASSES), "loss": loss, "compute": {"step_time": "1 ms"}, "checkpoint_every": 0}
    assert_same_weights(train(tmp_path, module, eval_every=9, **settings), plain_loop(module, images))


def test_lazy_layers_get_their_sizes(tmp_path):
    run = train(tmp_path, nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(3)), data=(ROWS, CLASSES), loss=loss)
    assert (run.weights["1.weight"].shape, run.weights["0.num_batches_tracked"]) == ((3, 8), STEPS)
    assert run.predict(ROWS).shape == (12, 4)


class Plain(Model):
    name = "plain"

    def build(self, input_shape, outputs):
        return checkpointed(False)


def test_a_backward_pass_may_come_after_another_forward_pass():
    model = RowModel(Plain(), (8,), 0, "cpu", 3)
    (x, buffers), slope = model.start, torch.randn(12, 3)
    expected = [model.forward(point, buffers, ROWS, 0).backward(slope) for point in (x, 2 * x)]
    passes = [model.forward(point, buffers, ROWS, 0) for point in (x, 2 * x)]
    torch.testing.assert_close([each.backward(slope) for each in passes], expected, rtol=0, atol=0)
    assert not torch.allclose(*expected)


class Embedded(nn.Module):
    def __init__(self, converts):
        super().__init__()
        self.converts, self.table = converts, nn.Embedding(20, 2)

    def forward(self, ids):
        return self.table(ids.long() if self.converts else ids).sum(1)


@pytest.mark.parametrize("converts", [False, True])
def test_an_embedding_gets_a_tables_ids_as_they_are(converts, tmp_path):
    (tmp_path / "t.csv").write_text(
        "user_id,y\n" + "".join(f"{row * 7 % 20},{row * 7 % 20 % 2}\n" for row in range(80))
    )
    algorithm = {"name": "dsgd", "lr": 9.0}
    run = train(
        tmp_path / "r",
        Embedded(converts),
        task="multiclass",
        data={"path": tmp_path / "t.csv"},
        steps=30,
        algorithm=algorithm,
    )
    assert run.summary["metrics"]["test_accuracy"] == 1
    assert run.predict(tmp_path / "t.csv")["label_1"][:3].tolist() == ["0", "1", "0"]


def test_a_second_output_in_training_gets_no_loss(tmp_path):
    class Auxiliary(nn.Linear):
        def forward(self, rows):
            return (super().forward(rows), rows) if self.training else super().forward(rows)

    module, plain, table = Auxiliary(8, 3), nn.Linear(8, 3), (ROWS, CLASSES)
    plain.load_state_dict(module.state_dict())
    run = train(tmp_path, module, task="multiclass", data={"path": table, "test_path": table, "standardise": False})
    assert_same_weights(run, plain_loop(plain))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_start_from_takes_what_safetensors_loads(dtype, tmp_path):
    saved = tied().to(dtype)
    save_model(saved, tmp_path / "w.safetensors")
    model = {"name": tied(), "start_from": tmp_path / "w.safetensors"}
    assert_same_weights(train(tmp_path / "r", model, data=(ROWS, CLASSES), loss=loss), plain_loop(saved.float()))


def remembering(net, rows):
    net.calls = getattr(net, "calls", 0) + 1
    return rows * net.calls


@pytest.mark.parametrize(
    ("task", "module", "warning"),
    [
        ("multiclass", nn.Sequential(nn.Linear(8, 3), nn.Softmax(1)), "ends in a softmax"),
        ("binary", nn.Sequential(nn.Linear(8, 1), nn.Sigmoid(), nn.Flatten(0)), "ends in a sigmoid"),
        ("multiclass", Net(lambda net, rows: remembering(net, rows + 1)), "in a buffer"),
        ("dataset", Net(remembering), "in a buffer"),
    ],
)
def test_a_module_that_will_learn_poorly_or_not_repeat_is_warned_of(task, module, warning, tmp_path):
    data = {"path": (ROWS, CLASSES)} | {"binary": {"positive": 0}, "dataset": {"loss_function": loss}}.get(task, {})
    assert warning in " ".join(train(tmp_path, module, task=task, data=data).summary["warnings"])


def sharing_memory():
    module = tied()
    module.layers[2].weight = nn.Parameter(module.layers[0].weight.data)
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (sharing_memory, "shares its memory with layers.0.weight"),
        (lambda: Net(lambda net, rows: rows, links=nn.Parameter(torch.eye(2).to_sparse())), "links of model is sparse"),
        (lambda: Net(lambda net, rows: rows, spare=nn.LazyLinear(2)), "lazy layer that is never called"),
        (lambda: nn.Linear(8, 3).requires_grad_(False), "no parameter to train"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(make, message, tmp_path):
    with pytest.raises(gossiplab.InputError, match=message):
        train(tmp_path / "r", make, data=(ROWS, CLASSES), loss=loss)
    assert not (tmp_path / "r").exists()


def test_fused_kernels_count_as_their_products():
    q = torch.zeros(1, 2, 256, 16, requires_grad=True)
    products = 2 * 2 * (2 * 256 * 256 * 16)
    assert count_flops(lambda: functional.scaled_dot_product_attention(q, q, q).sum().backward()) == 3 * products
    lstm = nn.LSTM(8, 16)
    assert count_flops(lambda: lstm(torch.zeros(10, 1, 8))) == 10 * 2 * 4 * 16 * (8 + 16)


def test_a_checkpointed_block_is_not_batched_and_so_not_trained_wrongly(tmp_path):
    module = Net(
        lambda net, rows: checkpoint(net.inner, rows + 1, use_reentrant=False), inner=copy.deepcopy(tied().layers)
    )
    batched, plain = (
        train(tmp_path / str(key), module, nodes=2, task="multiclass", data=(ROWS, CLASSES), batch_nodes=key)
        for key in (True, False)
    )
    assert any("is its own call" in note for note in batched.summary["notes"])
    torch.testing.assert_close(batched.weights, plain.weights)
