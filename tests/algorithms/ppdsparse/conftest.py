import pytest

from runners.data.sparse_rows import fit_idf, tfidf
from runners.tasks.multilabel.dataset import generate


@pytest.fixture(scope="module")
def generated():
    train, _ = generate(2000, 0, 1500, 40, seed=1)
    return tfidf(train.features, fit_idf(train.features)), train.labels
