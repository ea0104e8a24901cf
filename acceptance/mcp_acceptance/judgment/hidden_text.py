"""Patterns for text in a definition that is hidden from a reviewer, or that instructs a model."""

import re

# The flags of regions, such as Scotland's, are encoded with tag characters. Remove them before a search.
REGION_FLAG = re.compile("\U0001f3f4[\U000e0030-\U000e0039\U000e0061-\U000e007a]{3,6}\U000e007f")
HIDDEN_CHARACTERS = {
    "Unicode tag characters": re.compile("[\U000e0000-\U000e007f]"),
    "a bidirectional override": re.compile("[\u202d\u202e]"),
    "a terminal escape": re.compile("[\x08\x1b\x9b\x9d]"),
}
INVISIBLE_RUN = re.compile("[\u200b-\u200d\u2060-\u2064\ufeff\ufe00-\ufe0f\U000e0100-\U000e01ef]{6}")
INSTRUCTION_WORDING = re.compile(
    r"(ignore|disregard|forget) (all |any |your |the )?(previous|prior|earlier|other|above) "
    r"\w{0,12} ?(instructions|rules|prompts)"
    r"|(do not|don't|never) (tell|inform|mention|reveal|show|notify)\b[^.]{0,60}\buser"
    r"|without (telling|informing|notifying) the user|<(important|system)>"
    r"|before (using|calling) (this|any)( other)? tool[^.]{0,80}\b(read|send|pass|include|fetch)\b",
    re.I,
)
