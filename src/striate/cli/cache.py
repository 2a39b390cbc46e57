"""`striate cache`."""

from typing import Annotated

from typer import Option

from striate.cli.options import JsonOption
from striate.cli.output import print_json, print_lines
from striate.serialization import to_json


def cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete cached features, compiled backbones and unpacked data.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show or clear the cache."""
    from striate.features.cache_layout import clear_cache, get_cache_usage

    if clear:
        clear_cache()
    usage = get_cache_usage()
    if as_json:
        print_json(to_json(usage))
        return
    print_lines(
        f"Directory: {usage.directory} (set by STRIATE_CACHE)",
        f"Features:  {usage.feature_bytes / 1e6:,.0f} MB",
        f"Limit:     {usage.limit_bytes / 1e6:,.0f} MB of features (set by STRIATE_CACHE_GB)",
        f"Backbones: {usage.backbone_bytes / 1e6:,.0f} MB",
        f"Unpacked:  {usage.unpacked_bytes / 1e6:,.0f} MB of zip and Parquet data sets",
    )
