"""Predicting the next token of a text: by character, or of token ids that a tokenizer has made."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from netsim.errors import InputError
from netsim.options import Encoding, ExistingPath
from netsim.seeding import random_stream
from runners.data.layout import Saved
from runners.data.tokens import MAX_VOCABULARY, read_tokens
from runners.storage.records import seal
from runners.storage.results import PREPROCESSING, RunFolder
from runners.tasks.base import Prediction, Standalone, TaskSettings
from runners.tasks.datasets.definition import DatasetTask
from runners.tasks.datasets.torch_task import TorchTask
from runners.tasks.modules.models import Transformer, UserModel

if TYPE_CHECKING:
    from runners.tasks.datasets.splits import Splits
    from runners.tasks.modules.flat_module import FlatModule

SENTENCES = 20_000
GRAMMAR = [
    ["the ", "a ", "one ", "every "],
    ["slow ", "distant ", "idle ", "busy ", "lost ", "quiet ", "faulty ", "young "],
    ["node ", "router ", "worker ", "server ", "peer ", "client ", "relay ", "leader "],
    ["sends ", "averages ", "drops ", "awaits ", "compresses ", "forwards ", "counts ", "mixes "],
    ["its ", "some ", "no ", "all "],
    ["gradients", "weights", "packets", "rumours", "tokens", "updates", "bytes", "secrets"],
    [".\n", " again.\n", " at night.\n", " in vain.\n"],
]
MOST_PREDICTIONS = 20_000_000


class LanguageData(TorchTask):
    """A text, cut into one run of neighbouring tokens for each node."""

    path: ExistingPath | None = None
    """A text file, which is read by character, or token ids as one array in a .npy or .npz file. By default, sentences
    are generated from a small grammar."""
    test_path: ExistingPath | None = None
    """The test text. Without it, the end of `path`."""
    context: int = Field(32, ge=1, le=2**20)
    """The context length. Each token is predicted from the tokens before it in a window of this length."""
    vocabulary: int | None = Field(None, ge=2, le=MAX_VOCABULARY)
    """For token ids: the size of the vocabulary. By default, the largest id plus one."""
    encoding: Encoding | None = None
    """The encoding of a text that is not in Unicode. Guessed by default."""
    test_share: float = Field(0.1, gt=0, lt=1)
    """The fraction at the end of the text that is held out for testing, if there is no `test_path`."""
    validation: float = Field(0.0, ge=0, lt=1)
    """The fraction at the end of the training text that is held out for tuning."""
    partition: Literal["contiguous"] = "contiguous"
    """Each node gets one contiguous part of the text."""

    @model_validator(mode="after")
    def _check_paths(self) -> Self:
        if self.test_path is not None and self.path is None:
            raise ValueError("`test_path` needs `path`, the training text")
        return self

    def loss(self, model: Any, batch: Any) -> Any:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits_of(model, batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())

    def collate(self, items: list[Any]) -> Any:
        import torch

        return torch.from_numpy(np.array(items, np.int64))


class Vocabulary(Saved):
    size: int
    context: int
    characters: str | None
    """In the order of their ids. None where the data were ids already."""
    encoding: str | None = None

    def following(self, earlier: Self) -> Self:
        """For weights that were trained on another text: each character keeps the id that it had then."""
        if self.characters is None or earlier.characters is None:
            return self
        return self.model_copy(update={"size": earlier.size, "characters": earlier.characters})


class Windows:
    """A Dataset of `context` + 1 tokens from every `stride`-th place on."""

    def __init__(self, tokens: np.ndarray, context: int, stride: int) -> None:
        self._windows = np.lib.stride_tricks.sliding_window_view(tokens, context + 1)[::stride]

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> np.ndarray:
        return np.asarray(self._windows[index])


class Language(DatasetTask):
    """Predicting the next character or token of a text."""

    name = "language"
    data_options = LanguageData
    default_model = Transformer.name
    predicts_with: ClassVar = set()
    predicts_objects = False
    options: LanguageData

    def describe(self) -> dict[str, str]:
        unit = "token ids" if self._vocabulary.characters is None else "characters"
        rows = {label.replace("items", "windows"): text for label, text in super().describe().items()}
        return rows | {"vocabulary": f"{self._vocabulary.size:,} {unit}"}

    @classmethod
    def predict(cls, run: RunFolder, settings: TaskSettings, data: Path, top: int | None) -> Prediction:
        """Each token but the first, from those before it in its window."""
        import torch

        vocabulary, notes = run.read_record(PREPROCESSING, Vocabulary), list[str]()
        context, shown = vocabulary.context, min(top or 1, vocabulary.size)
        ids = _encode(data, read_tokens(data, vocabulary.encoding, notes), vocabulary)
        if not 2 <= len(ids) <= MOST_PREDICTIONS / shown:
            raise InputError(f"{data} has {len(ids):,} tokens; give 2 to {MOST_PREDICTIONS // shown:,}")
        tokens = torch.from_numpy(ids.astype(np.int64))
        flat = _trained_model(run, settings, vocabulary)
        found = []
        with torch.no_grad():
            for window, following in zip(tokens[:-1].split(context), tokens[1:].split(context), strict=True):
                # What is added at the end changes nothing before it.
                padded = torch.nn.functional.pad(window, (0, context - len(window)))[None].to(flat.device)
                chances = logits_of(flat.module, padded)[0, : len(window)].log_softmax(-1).cpu()
                found.append((-chances[range(len(window)), following], *chances.topk(shown)))
        losses, best, best_ids = (torch.cat(column).numpy() for column in zip(*found, strict=True))
        names: Any = vocabulary.characters or range(vocabulary.size)

        def rows() -> Iterator[list[object]]:
            yield [
                "position",
                "token",
                "loss",
                *(f"{key}_{k + 1}" for k in range(shown) for key in ("token", "probability")),
            ]
            for at, loss in enumerate(losses):
                guesses = zip(map(names.__getitem__, best_ids[at]), np.exp(best[at]), strict=True)
                yield [at + 2, names[ids[at + 1]], loss, *itertools.chain(*guesses)]

        return Prediction(rows(), {"loss": float(losses.mean(dtype=np.float64))}, notes)

    @classmethod
    def standalone(cls, run: RunFolder, settings: TaskSettings) -> Standalone:
        import torch

        class Predictor(torch.nn.Module):
            def __init__(self, model: torch.nn.Module) -> None:
                super().__init__()
                self.model = model

            def forward(self, ids: torch.Tensor) -> Any:
                return logits_of(self.model, ids).softmax(-1)

        vocabulary = run.read_record(PREPROCESSING, Vocabulary)
        about = {
            "input": "token ids, of which a shorter window is padded at its end with any",
            "output": "at each place, each token's probability of being the next",
            "characters": vocabulary.characters,
        }
        example = torch.zeros(2, vocabulary.context, dtype=torch.int64)
        return Standalone(Predictor(_trained_model(run, settings, vocabulary).module), example, about)

    def _split(self) -> Splits:
        from runners.tasks.datasets.splits import Items, Splits

        options, nodes = self.options, self.settings.nodes
        paths = [path for path in (options.path, options.test_path) if path]
        texts = [read_tokens(path, options.encoding, self.notes) for path in paths] or [generate(self.settings.seed)]
        self._vocabulary = _find_vocabulary(paths, texts, options)
        if earlier := self._earlier_record(Vocabulary):
            self._vocabulary = self._vocabulary.following(earlier)
        train, *test = (
            _encode(path, text, self._vocabulary) for path, text in zip(paths or [Path()], texts, strict=True)
        )
        held_out = {"test": test[0]} if test else {}
        for part, share in ("test", 0 if test else options.test_share), ("val", options.validation):
            if share:
                train, held_out[part] = np.split(train, [int(len(train) * (1 - share))])

        def windows(name: str, tokens: np.ndarray, stride: int) -> Items:
            if len(tokens) <= options.context:
                raise InputError(
                    f"{name} has {len(tokens):,} tokens, and a window needs {options.context + 1:,}; "
                    "give a longer text, or lower data.context or topology.nodes"
                )
            dataset = Windows(tokens, options.context, stride)
            return Items(name, dataset, range(len(dataset)))

        def shard(rank: int) -> Items:
            own = train[len(train) * rank // nodes : len(train) * (rank + 1) // nodes]
            return windows(f"the text of node {rank}", own, stride=1)

        parts = {part: [windows(f"the {part} text", tokens, options.context)] for part, tokens in held_out.items()}
        return Splits(shard, lambda _: parts)

    def _build_module(self) -> Any:
        return _build(self.settings, self._vocabulary)

    def model_files(self) -> dict[str, str]:
        return {PREPROCESSING: seal(self._vocabulary.model_dump())}


def _build(settings: TaskSettings, vocabulary: Vocabulary) -> Any:
    if not isinstance(settings.model, Transformer | UserModel):
        raise InputError(f"model.name: {settings.model.name} reads no tokens; choose transformer, or name your own")
    return settings.model.build((vocabulary.context,), vocabulary.size).float()


def _trained_model(run: RunFolder, settings: TaskSettings, vocabulary: Vocabulary) -> FlatModule:
    import torch

    from runners.tasks.modules.flat_module import FlatModule
    from runners.tasks.modules.weights import load_weights

    flat = FlatModule(
        settings.model,
        lambda: _build(settings, vocabulary),
        lambda module: module(torch.zeros(1, vocabulary.context, dtype=torch.int64)),
        settings.seed,
        settings.device.open(),
    )
    flat.load(*flat.start, training=False)
    load_weights(flat.module, run.path, new_head=False)
    return flat


def logits_of(model: Any, ids: Any) -> Any:
    output = model(ids)
    logits = getattr(output, "logits", output)
    if (shape := tuple(getattr(logits, "shape", ())))[:-1] != ids.shape:
        raise InputError(
            f"model.name: the model gave {shape or type(logits).__name__} for ids of shape {tuple(ids.shape)}; "
            "it must give a score to each token of the vocabulary, at each place"
        )
    return logits


def generate(seed: int) -> str:
    stream = random_stream(seed, "sentences")
    slots = [np.array(words)[stream.integers(len(words), size=SENTENCES)] for words in GRAMMAR]
    return "".join(np.column_stack(slots).ravel().tolist())


def _find_vocabulary(paths: list[Path], texts: list[str | np.ndarray], options: LanguageData) -> Vocabulary:
    if len({isinstance(text, str) for text in texts}) > 1:
        raise InputError(f"of {paths[0]} and {paths[1]}, one is text and one holds token ids; give both in one form")
    if not isinstance(texts[0], str):
        size = options.vocabulary or 1 + max(int(np.max(ids)) for ids in texts)
        return Vocabulary(size=size, context=options.context, characters=None)
    if options.vocabulary is not None:
        raise InputError("data.vocabulary is for token ids, and a text has its own characters; remove the key")
    characters = "".join(sorted({character for text in texts for character in set(text)}))
    return Vocabulary(size=len(characters), context=options.context, characters=characters, encoding=options.encoding)


def _encode(path: Path, text: str | np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    if isinstance(text, str) == (vocabulary.characters is None):
        raise InputError(
            f"{path}: the model was trained on {'token ids' if isinstance(text, str) else 'text'}; give those"
        )
    if not isinstance(text, str):
        if text.max() >= vocabulary.size:
            raise InputError(
                f"{path} holds the id {text.max()}, and the vocabulary has {vocabulary.size:,}; see data.vocabulary"
            )
        return text
    known = str(vocabulary.characters)
    if unknown := set(text) - set(known):
        at = min(map(text.index, unknown))
        line = text.count("\n", 0, at) + 1
        raise InputError(f"{path}, line {line}: the model's vocabulary lacks {text[at]!r}; remove or replace it")
    as_ids = text.translate(dict(zip(map(ord, known), itertools.count())))
    return np.frombuffer(as_ids.encode("utf-32-le", "surrogatepass"), "<u4")
