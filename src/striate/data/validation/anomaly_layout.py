"""Rejecting the layout of MVTec AD, which would otherwise be read as classes or as a few masks."""

from striate.data.listing import Listing, get_parent
from striate.errors import DatasetError


def validate_not_anomaly_layout(listing: Listing) -> None:
    """Raise `DatasetError` if a train/ that holds only good/ lies beside a ground_truth/ of defect masks."""
    directories = {f"/{get_parent(image)}" for image in listing.images}
    for prefix in sorted(path.removesuffix("/train/good") for path in directories if path.endswith("/train/good")):
        training_directories = [path for path in directories if path.startswith(f"{prefix}/train/")]
        if len(training_directories) == 1 and any(path.startswith(f"{prefix}/ground_truth") for path in directories):
            category = listing.root / prefix.lstrip("/")
            raise DatasetError(
                f"{category} has the layout of MVTec AD: only good images for training, and defect masks in "
                "ground_truth/. Anomaly detection with masks is not supported. For a model that flags unfamiliar "
                f"images, give {category / 'train' / 'good'} as the data."
            )
