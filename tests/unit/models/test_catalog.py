import pytest

from striate.models.catalog import DEFAULT_BACKBONE, find_catalog_entry, parse_compound_scale


@pytest.mark.parametrize(
    ("phi", "variant", "tolerance"), [(0, "b0", 0), (0.5, "b1", 0), (1, "b2", 0), (2, "b3", 0), (3.35, "b4", 0.06)]
)
def test_compound_scaling_gives_published_resolution(phi, variant, tolerance):
    expected = find_catalog_entry(f"efficientnet_{variant}").size
    assert parse_compound_scale(f"efficientnet_phi{phi}").resolution == pytest.approx(expected, rel=tolerance)


def test_entry_is_found_by_reference():
    assert find_catalog_entry(DEFAULT_BACKBONE).name == "convnext_tiny"
