"""The names of the corpora that rules with their own policy compile to. Journals and reports store them.

Such a rule's keys are in the corpus `rule:<match>`. A native key contains the name of a corpus, which is
qualified by the rule's, as in `swarm/rule:<match>`, so that two native roots can have different policies.
"""

_PREFIX = "rule:"


def build_rule_corpus(match: str, occurrence: int = 1) -> str:
    """`occurrence` numbers the rules of a configuration that have the same `match`, from 1."""
    return _PREFIX + (match if occurrence == 1 else f"{match} #{occurrence}")


def qualify_corpus(key_corpus: str, rule_corpus: str) -> str:
    return f"{key_corpus}/{rule_corpus}"


def get_unqualified_corpus(corpus: str) -> str:
    """Reverse `qualify_corpus`. Any other name is returned unchanged."""
    return corpus if corpus.startswith(_PREFIX) else corpus.partition("/" + _PREFIX)[0]


def is_qualified_corpus(corpus: str) -> bool:
    return get_unqualified_corpus(corpus) != corpus


def is_rule_corpus(corpus: str) -> bool:
    """Whether `corpus` was compiled from a rule, and so is not a name that the user knows."""
    return corpus.startswith(_PREFIX) or is_qualified_corpus(corpus)
