"""The base class of dense evaluators."""

from abc import abstractmethod
from collections.abc import Sequence

from striate.data.audit.audit import Audit
from striate.data.dataset import Dataset, Sample
from striate.evaluation.evaluator import EvaluationResult, Evaluator
from striate.evaluation.leakage import EvaluationSubset, require_known_classes
from striate.tasks.dense.metrics import DenseMetrics


class DenseEvaluator[MetricsT: DenseMetrics](Evaluator[MetricsT]):
    """Scores a model on any list of samples, so that training and `evaluate` compute the same metrics."""

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        require_known_classes(self.runtime.artifact, dataset)
        return dataset

    def score(self, subset: EvaluationSubset) -> EvaluationResult[MetricsT]:
        samples = subset.samples
        return self.evaluate_samples(samples, samples, subset.audit)

    @abstractmethod
    def evaluate_samples(
        self, samples: Sequence[Sample], annotation_examples: Sequence[Sample], audit: Audit
    ) -> EvaluationResult[MetricsT]:
        """Score `samples`. One whose image or mask cannot be read is skipped, and listed in `unreadable`.

        Args:
            annotation_examples: Samples whose annotations the report may draw, to show how they were read.
            audit: Gives the groups of `samples`, for the interval.
        """
