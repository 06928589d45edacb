"""What counts as a word, so that every back end indexes and searches the same ones."""

import re
import unicodedata

MAX_QUERY_WORDS = 64
_MAX_WORD_LENGTH = 100

_COMMON = """a about am an and any are as at be been but by can could d did do does for from had has have he
her him his how i if in into is it its ll m me my of on or our please re s she should so t than that the their
them then there these they this those to us ve was we were what when where which who whom why will with would
you your"""
COMMON_WORDS = frozenset(_COMMON.split())

# Thai, kana and Han are written without spaces, so they are indexed as overlapping pairs of characters.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs aren't \w
_WORD = re.compile(f"([{UNSPACED}]+)|((?:[^\\W_{UNSPACED}]|[{_INDIC}])+)")
_ACCENTS = re.compile("[\u0300-\u036f\u00ad]")


def fold(text: str) -> str:
    """Without differences of case, accents, width and ligatures."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def words(text: str) -> list[str]:
    found: list[str] = []
    for unspaced, word in _WORD.findall(fold(text)):
        if word:
            found.append(word[:_MAX_WORD_LENGTH])
        else:
            found += [unspaced[i : i + 2] for i in range(max(1, len(unspaced) - 1))]
    return found


def keywords(text: str) -> list[str]:
    """The distinct words worth searching for. Of a long text, those at its two ends, where people ask."""
    found = [word for word in dict.fromkeys(words(text)) if word not in COMMON_WORDS]
    half = MAX_QUERY_WORDS // 2
    return found if len(found) <= MAX_QUERY_WORDS else found[:half] + found[-half:]
