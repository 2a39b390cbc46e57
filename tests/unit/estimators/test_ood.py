from dataclasses import replace

import numpy as np

from striate.estimators.ood import fit_ood_scorer, make_feature_weights
from tests.support.blobs import make_blobs


def test_held_out_scores_match_scoring_against_other_groups():
    features, _ = make_blobs(90)
    scorer, held_out_scores = fit_ood_scorer(features, np.arange(90) // 3, 3, np.ones(12))
    references = scorer.references[3:]
    inverse_kernel = np.linalg.inv(references @ references.T + np.eye(87))
    reduced_scorer = replace(scorer, references=references, inverse_kernel=inverse_kernel)
    np.testing.assert_allclose(held_out_scores[:3], reduced_scorer.score_samples(features[:3]), rtol=1e-3)


def test_outliers_score_above_training_images():
    features, _ = make_blobs(90)
    scorer, held_out_scores = fit_ood_scorer(features, np.arange(90), 3, np.ones(12))
    assert scorer.score_samples(np.full((1, 12), 50, np.float32))[0] > held_out_scores.max()


def test_early_features_of_each_backbone_are_downweighted():
    assert make_feature_weights([4, 2]).tolist() == [0.4, 0.4, 1, 1, 0.4, 1]
