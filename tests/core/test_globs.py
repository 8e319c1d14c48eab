"""Rebasing and subset tests of globs, compared with matching."""

import re
from itertools import product

from asyncret.core.globs import is_glob_subset, rebase_globs, translate_glob


def test_glob_algebra_agrees_with_matching_on_all_short_keys():
    parts = "a", "/", "*", "**", "?", "[ab]"
    globs = ["".join(tokens) for length in (1, 2, 3) for tokens in product(parts, repeat=length)]
    globs += "**/a/**", "a/**/b", "*/*/a", "a**/b/*"
    keys = {"".join(characters) for length in range(1, 6) for characters in product("ab/", repeat=length)}

    def find_matches(glob, prefix=""):
        pattern = re.compile(translate_glob(glob))
        return {key for key in keys if pattern.fullmatch(prefix + key)}

    matches = {glob: find_matches(glob) for glob in globs}
    for glob, prefix in product(globs, ["a/", "b/a/"]):
        rebased = set().union(*map(find_matches, rebase_globs([glob], prefix)))
        assert rebased == find_matches(glob, prefix), (glob, prefix)
    for glob, other in product(globs[::3], globs[::2]):
        assert not is_glob_subset(glob, other) or matches[glob] <= matches[other], (glob, other)
