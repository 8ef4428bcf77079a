"""PPDSparse on one machine, with scikit-learn's interface."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse, vstack
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d, validate_data

from algorithms.ppdsparse.problem import assemble_model
from algorithms.ppdsparse.settings import PPDSparseSettings
from algorithms.ppdsparse.solver import PPDSparseProblem
from netsim.errors import InputError
from netsim.limits import usable_cores

SCORES_AT_ONCE = 1 << 22
DEFAULTS = PPDSparseSettings()


class PPDSparseClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A sparse linear classifier for each class or label.

    The parameters are the scenario keys of `ppdsparse`, with `random_state` for the seed and `n_jobs` for the
    number of threads (-1 for all cores), which does not change the model. `y` is a vector of classes, or a
    rows x labels indicator matrix, dense or sparse.
    """

    def __init__(
        self,
        *,
        l1: float = DEFAULTS.l1,
        c: float = DEFAULTS.c,
        preset: str = DEFAULTS.preset,
        loss: str = DEFAULTS.loss,
        search: str = DEFAULTS.search,
        tolerance: float | None = DEFAULTS.tolerance,
        prune: float = DEFAULTS.prune,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.l1 = l1
        self.c = c
        self.preset = preset
        self.loss = loss
        self.search = search
        self.tolerance = tolerance
        self.prune = prune
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        given = {name: np.asarray(getattr(self, name)).item() for name in PPDSparseSettings.model_fields}
        settings = PPDSparseSettings.checked(type(self).__name__, given)
        # As load_svmlight_file(multilabel=True) gives them.
        if isinstance(y, list) and len({len(row) for row in y if isinstance(row, tuple | list | set)}) > 1:
            raise InputError(
                "y lists each row's labels; make it a matrix with "
                "sklearn.preprocessing.MultiLabelBinarizer(sparse_output=True).fit_transform(y)"
            )
        X, y = validate_data(self, X, y, accept_sparse="csr", multi_output=True)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        problem = PPDSparseProblem(X, self._indicator(y), settings, int(seed))
        jobs = self.n_jobs or 1
        threads = jobs if jobs > 0 else max(1, len(usable_cores()) + 1 + jobs)
        with ThreadPoolExecutor(threads) as pool:
            results = [result for result, _ in pool.map(problem.solve, range(len(problem.blocks)))]
        self._model = assemble_model(results, problem.feature_count)
        unfinished = sum(np.count_nonzero(~result.converged) for result in results)
        if unfinished and settings.preset == "tight":
            message = f"{unfinished} labels did not converge; scale the rows to unit length, or lower c"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def coef_(self) -> Any:
        """The weights, as a sparse labels x features matrix. Each of two classes has its row too."""
        return self._model.weights.T

    @property
    def intercept_(self) -> NDArray[np.float32]:
        return self._model.biases

    def decision_function(self, X: Any) -> NDArray[np.float32]:
        """Dense rows x labels scores; for two classes, the second's lead over the first."""
        rows = self._rows(X)
        scores = self._model.scores(rows)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 and not self._multilabel else scores

    def predict_top_k(self, X: Any, k: int = 5) -> tuple[NDArray[Any], NDArray[np.float32]]:
        """Each row's k best classes or labels, best first, and their scores."""
        rows = self._rows(X)
        best, scores = self._model.top_k(rows, k)
        return self.classes_[best], scores

    def predict(self, X: Any) -> Any:
        """Each row's best class; or every label that scores above 0, in a matrix as sparse as `y` was."""
        check_is_fitted(self)
        if not self._multilabel:
            return self.predict_top_k(X, 1)[0][:, 0]
        rows, step = self._rows(X), max(1, SCORES_AT_ONCE // len(self.classes_))
        chunks = (self._model.scores(rows[start : start + step]) for start in range(0, rows.shape[0], step))
        predicted = vstack([csr_matrix(scores > 0, dtype=int) for scores in chunks], format="csr")
        return predicted if self._sparse_output else predicted.toarray()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def _indicator(self, y: Any) -> csr_matrix:
        self._sparse_output = issparse(y)
        self._multilabel = self._sparse_output or (y.ndim == 2 and y.shape[1] > 1)
        if self._multilabel:
            indicator = csr_matrix(y)
            if not np.isin(indicator.data, (0, 1)).all():
                raise InputError("a matrix y must hold only 0 and 1, with a column for each label")
            self.classes_ = np.arange(y.shape[1])
            return indicator
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, columns = np.unique(y, return_inverse=True)
        return csr_matrix((np.ones(len(y)), columns, np.arange(len(y) + 1)))
