"""Token-level mutation of text files, for fuzzing their parsers."""

import re

_REPLACEMENTS = [
    *b'0 -1 1 2 255 256 1e9 1e999 -1e999 9999999 nan NaN Infinity null true [] {} [[]] "" "x" 0.5 1e-320'.split(),
    *b"\" ' , ; : < > & # * ! ../ / \\ \\ud800 \\u0000 \xff \xc2\xb2 \xd9\xa3 \xef\xbb\xbf \x00".split(),
    *(b"", b"\n", b"\t", b"9" * 400, b"9" * 5000, b"[" * 3000, b" " * 5000),
]
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\[[^\[\]]*\]|.', re.DOTALL)
_TRUNCATION_PROBABILITY = 0.03


def mutate_bytes(content, rng):
    """Replace, repeat or extend one to four tokens of `content`, or truncate it. `rng` is a `random.Random`."""
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        tokens = list(_TOKEN.finditer(content))
        words = [token for token in tokens if len(token[0]) > 1 or token[0].isalnum()]
        if not words:
            break
        start, end = rng.choice(rng.choice((words, words, tokens))).span()
        original = content[start:end]
        variations = [rng.choice(tokens)[0], original * 2, original + rng.choice(_REPLACEMENTS), rng.randbytes(1)]
        replacement = rng.choice([*rng.sample(_REPLACEMENTS, 5), *variations])
        is_truncated = rng.random() < _TRUNCATION_PROBABILITY
        content = content[:start] if is_truncated else content[:start] + replacement + content[end:]
    return content
