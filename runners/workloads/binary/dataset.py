"""From a scenario's [data] table to the arrays that the nodes train on."""

from dataclasses import dataclass

import numpy as np

from netsim.seeding import random_stream
from runners.workloads.binary.options import BinaryData
from runners.workloads.binary.partitions import Population, share_out
from runners.workloads.binary.preprocessing import Preprocessing
from runners.workloads.binary.splitting import hold_out, thin
from runners.workloads.readers.examples import canonical
from runners.workloads.readers.known_sets import KNOWN_SETS


@dataclass(frozen=True)
class Split:
    features: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    validation: Split | None
    shards: list[np.ndarray]
    preprocessing: Preprocessing
    notes: list[str]
    warnings: list[str]


def load_dataset(options: BinaryData, seed: int, nodes: int) -> Dataset:
    rows = KNOWN_SETS[options.name].read(None, None).train
    x = np.column_stack(list(rows.features.columns.values()))
    y = rows.classes.among(map(canonical, options.positive or range(5, 10)))
    train, test = hold_out(y, rows.classes.codes, options.test_share or 0.25, random_stream(seed, "test split"))
    train = train[thin(y[train], options.keep_positives, random_stream(seed, "thinning"))]
    kept, held = hold_out(y[train], rows.classes.codes[train], options.validation, random_stream(seed, "validation"))
    train, validation = train[kept], train[held]
    x = ((x - x[train].mean(0)) / np.maximum(x[train].std(0), 1)).astype(np.float32)
    population = Population(y[train], rows.classes.codes[train], None, options.alpha or 0.5)
    return Dataset(
        Split(x[train], y[train]),
        Split(x[test], y[test]),
        Split(x[validation], y[validation]) if options.validation else None,
        share_out(options.partition, population, nodes, random_stream(seed, "partition")),
        Preprocessing(input_shape=(x.shape[1],)),
        [],
        [],
    )
