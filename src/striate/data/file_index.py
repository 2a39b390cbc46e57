"""Finding the image that a table cell or an annotation refers to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from striate.data.listing import get_stem
from striate.data.names import casefold_name, list_original_names, normalize_name


class FileIndex:
    """An index of relative paths by their trailing components, ignoring case and the file suffix."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths_by_tail: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._directory_names: set[str] = set()
        for path in paths:
            *directories, name = casefold_name(path).split("/")
            self._directory_names.update(directories)
            stem = get_stem(name)
            name_keys = {name, stem}
            if stem.isdecimal():
                name_keys.add(_make_number_key(stem))
            for name_key in name_keys:
                for start in range(len(directories) + 1):
                    self._paths_by_tail[(*directories[start:], name_key)].append(path)

    def find_paths(self, reference: str) -> Sequence[str]:
        """Return the paths that share the longest tail with `reference`: exactly one if it is unambiguous.

        `reference` may use backslashes, lack the suffix, or be a URL or an absolute path on another machine.
        """
        paths = self._find_by_tail(reference)
        if paths or ("%" not in reference and "." not in reference):
            return paths
        return next(filter(None, map(self._find_by_tail, list_original_names(reference))), ())

    def _find_by_tail(self, reference: str) -> Sequence[str]:
        parts = [part for part in casefold_name(reference).replace("\\", "/").split("/") if part not in ("", ".")]
        for start in range(len(parts)):
            paths = self._paths_by_tail.get(tuple(parts[start:]))
            if not paths and parts[-1].isdecimal():
                paths = self._paths_by_tail.get((*parts[start:-1], _make_number_key(parts[-1])))
            if not paths:
                continue
            if start and parts[start - 1] in self._directory_names:
                # The reference names a directory that exists here, so a missing dog/1.jpg is not cat/1.jpg.
                return [path for path in paths[:2] if path.count("/") == len(parts) - start - 1]
            if len(paths) == 2:
                # The two may differ only in case.
                exact_tail = normalize_name(reference).replace("\\", "/")
                exact_paths = [path for path in paths if normalize_name(path).endswith(exact_tail)]
                return exact_paths if len(exact_paths) == 1 else paths
            return paths
        return ()


def _make_number_key(digits: str) -> str:
    """Spreadsheets turn the id 007 into 7. The slash keeps this key apart from file names, which cannot hold one."""
    return "/" + digits.lstrip("0")
