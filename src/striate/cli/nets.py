"""`striate nets`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from striate.cli.options import JsonOption
from striate.cli.output import print_json, print_lines, print_table
from striate.models.catalog import CATALOG, CatalogEntry
from striate.serialization import JsonObject

if TYPE_CHECKING:
    from striate.models.summary import LayerSummary

CATALOG_COLUMNS = ("name", "year", " parameters", "multiply-adds", "size", "pretrained weights")
LAYER_COLUMNS = ("name", "type", "kernel", "stride", "padding", "output", "parameters", "receptive field")


def nets(
    name: Annotated[str | None, Argument(help="A network to show layer by layer.")] = None,
    size: Annotated[int | None, Option(help="The input size in pixels.  [default: the network's native size]")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the networks, or show one layer by layer."""
    if name:
        _print_network(name, size, as_json)
    elif as_json:
        print_json([_serialize_entry(entry) for entry in CATALOG])
    else:
        print_table(CATALOG_COLUMNS, [_format_entry(entry) for entry in CATALOG])


def _serialize_entry(entry: CatalogEntry) -> JsonObject:
    return {
        "name": entry.name,
        "year": entry.year,
        "size": entry.size,
        "parameters": entry.parameter_count,
        "multiply_adds": entry.multiply_adds,
        "reference": entry.reference,
        "classes": entry.class_count,
        "channels": entry.channels,
        "pretrained": entry.is_pretrained,
    }


def _format_entry(entry: CatalogEntry) -> list[object]:
    return [
        entry.name,
        entry.year,
        f"{entry.parameter_count:>11,}",
        f"{entry.multiply_adds / 1e6:>11,.1f} M",
        entry.size,
        entry.reference or "none: trains from scratch",
    ]


def _print_network(name: str, input_size: int | None, as_json: bool) -> None:
    from striate.models.summary import summarize_network

    summary = summarize_network(name, input_size)
    if as_json:
        print_json(summary.to_json())
        return
    print_table(LAYER_COLUMNS, [_format_layer(layer) for layer in summary.layers])
    print_lines(
        "",
        f"{summary.name} at {summary.input_size} px: {summary.parameter_count:,} parameters, "
        f"{summary.multiply_adds:,} multiply-adds.",
    )


def _format_layer(layer: LayerSummary) -> list[str]:
    return [
        layer.name,
        layer.module_type,
        _format_shape(layer.kernel_size),
        _format_shape(layer.stride),
        _format_shape(layer.padding),
        _format_shape(layer.output_shape),
        f"{layer.parameter_count:,}",
        _format_shape(layer.receptive_field_size) or "whole image",
    ]


def _format_shape(shape: tuple[int, ...] | None) -> str:
    return "x".join(map(str, shape or ()))
