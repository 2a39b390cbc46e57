"""Parquet shards as Hugging Face's `datasets` writes them."""

import json

import pyarrow
import pyarrow.parquet

from tests.support.images import encode_image, make_image


def write_shard(path, rows, features=None):
    """Write `rows`, each with a distinct embedded image of 24 x 16."""
    images = ({"bytes": encode_image(make_image(index, (24, 16))), "path": None} for index in range(len(rows)))
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    table = pyarrow.Table.from_pylist([{"image": image} | row for image, row in zip(images, rows)], metadata=metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path)
    return path
