import numpy as np
import pytest

from striate.tasks.classification.training_module import is_flip_harmless

TARGETS = np.eye(2, dtype=bool)[np.arange(20) % 2]
CORRECT_LOGITS = TARGETS.astype(float)


@pytest.mark.parametrize("is_multilabel", [False, True])
@pytest.mark.parametrize(
    ("logits", "flipped_logits", "expected"),
    [
        pytest.param(CORRECT_LOGITS, CORRECT_LOGITS, True, id="invariant"),
        pytest.param(CORRECT_LOGITS, CORRECT_LOGITS[:, ::-1], False, id="mirrored_classes"),
        pytest.param(np.zeros((20, 2)), np.zeros((20, 2)), False, id="untrained"),
    ],
)
def test_flip_is_harmless_only_for_recognized_invariant_classes(logits, flipped_logits, expected, is_multilabel):
    assert is_flip_harmless(TARGETS, logits, flipped_logits, is_multilabel) is expected
