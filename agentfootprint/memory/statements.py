"""Facts found without a model: what a person states, and which earlier statement each one replaces.

The rules know English and are cautious. Where they can't tell, both statements are kept.
"""

import re

from .words import fold, words

_MAX_STATEMENTS = 20
_SENTENCES = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
_CLAUSES = re.compile(r"(?:[,;]|,? and|,? but)\s+(?=(?:I|my|we|our)\b)", re.IGNORECASE)
_NOT_A_FACT = re.compile(
    r"(what|why|who|where|which|how)\b|.*[?\uff1f]\W*$|(hi|hello|hey|thanks|thank you|ok|okay|yes|no|bye)\W*$"
)
_ONE_VALUE = (
    "name|e-?mail|address|phone|birthday|age|city|country|zone|timezone|language|title|job|employer|manager"
    "|plan|budget|deadline|size|pronouns|username"
    # A person has one phone number, but many order numbers.
    "|(?:(?<=my )|(?<=my new )|(?:phone|mobile|cell|account|customer|member|employee|user|passport) )"
    "(?:number|id)"
)
# A name, a number or an address. "My phone is broken" and "Call me a taxi" give no new value.
_VALUE = r"(?: now| to)* (?P<value>\w+)"
_LATELY = "(?:(?:now|just|recently|have|ve) )*"
# What a statement is about, for things that have one value at a time.
_TOPICS = [
    (
        rf"\b(my|our) (?:new |current )?((?:\w+ ){{0,3}}?(?:{_ONE_VALUE}))"
        rf" (?:is|are|has changed|changed){_VALUE}",
        r"\1 \2",
    ),
    (
        r"\b(my|our) (?:new |current )?(?:favou?rite|preferred) ((?:\w+ ){1,3}?)(?:is|are)\b",
        r"\1 favourite \2",
    ),
    (rf"\b(?:i|we) {_LATELY}(?:live in|live at|relocated to){_VALUE}", "home"),
    (rf"\bi {_LATELY}moved to{_VALUE}", "home"),  # a team's "we moved to" is as often about software
    (rf"\bi (?:now )?work (?:at|for){_VALUE}", "my employer"),
    (r"\bi (?:am|m) (?:now )?\d+ years old\b", "my age"),
    (rf"\bcall me(?! (?:asap|\w+day|\d\w*)\b){_VALUE}", "my name"),
]
_NEGATION_AND_PADDING = re.compile(
    r"\b(?:no longer|any ?more|not|never|do|does|don t|doesn t"
    r"|now|still|actually|am|m|is|isn t|are|aren t|a|an)\b"
)


def statements(message: str) -> list[str]:
    sentences = [
        s.strip() for s in _SENTENCES.split(message) if words(s) and not _NOT_A_FACT.match(fold(s.strip()))
    ]
    clauses = [
        clause for sentence in sentences for clause in _CLAUSES.split(sentence) if len(words(clause)) > 1
    ]
    return clauses[:_MAX_STATEMENTS]


def topic_of(statement: str) -> str:
    """The same for statements that contradict each other, such as one and its negation."""
    plain = " ".join(words(statement))
    if not re.search(r"\b(?:not|never|no longer|t|if|was|used to)\b", plain):
        values = {word for token in statement.split()[1:] if _is_value(token) for word in words(token)}
        for pattern, topic in _TOPICS:
            if (match := re.search(pattern, plain)) and values.issuperset(match.groupdict().values()):
                return match.expand(topic).strip()
    signs = re.findall(r"(?<=\w)[+#]+", statement)  # C++ isn't C#
    return " ".join([*_NEGATION_AND_PADDING.sub("", plain).split(), *signs])


def _is_value(token: str) -> bool:
    return any(character.isupper() or character.isdigit() or character == "@" for character in token)
