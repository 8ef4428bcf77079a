"""Types whose modules take long to import, for annotations alone. At run time they are Any."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from torch import Tensor

    from netsim.topologies.mixing import Mixing
else:
    Mixing = Tensor = csr_matrix = Any

__all__ = ["Mixing", "Tensor", "csr_matrix"]
