"""Text files that name one class per line, in the order of the class ids."""

import re

from striate.data.listing import Listing
from striate.data.parsing.raw_objects import parse_class_name
from striate.data.text import read_lines, report_parse_errors

CLASS_LIST_FILE = re.compile(r"(.*/)?(_?(classes|class_names|names|labels|darknet)\.(txt|labels)|[^/]+\.names)", re.I)


def read_class_lists(listing: Listing) -> dict[str, dict[int, str]]:
    """Return the name of each class id, for each file such as `classes.txt` or `obj.names`."""
    names_by_file = {}
    for file in filter(CLASS_LIST_FILE.fullmatch, listing.other_files):
        path = listing.root / file
        with report_parse_errors(path, "a list of class names"):
            names_by_file[file] = dict(enumerate(map(parse_class_name, read_lines(path))))
    return names_by_file
