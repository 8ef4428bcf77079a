"""The two methods that rank labels by a forest."""

from typing import Any

from algorithms.multilabel.base import LabelModel
from algorithms.multilabel.dealing import DealtMethod
from algorithms.multilabel.items import WorkItems
from algorithms.trees.settings import FastXMLSettings, PfastreXMLSettings


class FastXML(DealtMethod, FastXMLSettings):
    """FastXML: trees that split rows by sparse linear separators, with a ranking of labels in each leaf."""

    name = "fastxml"

    @classmethod
    def model_type(cls) -> type[LabelModel]:
        from algorithms.trees.forest import Forest

        return Forest

    def items(self, features: Any, labels: Any, seed: int) -> WorkItems:
        from algorithms.trees.training import FastXMLTrees

        return FastXMLTrees(features, labels, self, seed, self.threads)


class PfastreXML(DealtMethod, PfastreXMLSettings):
    """PfastreXML: FastXML's trees with more weight on rare labels, reranked by each label's mean row."""

    name = "pfastrexml"

    @classmethod
    def model_type(cls) -> type[LabelModel]:
        from algorithms.trees.reranking import RerankedForest

        return RerankedForest

    def items(self, features: Any, labels: Any, seed: int) -> WorkItems:
        from algorithms.trees.training import PfastreXMLTrees

        return PfastreXMLTrees(features, labels, self, seed, self.threads)
