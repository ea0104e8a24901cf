"""The words that commonly occur in the names of tools and arguments."""

import re
from enum import Enum, auto
from functools import lru_cache


class Verb(Enum):
    CREATE = auto()
    GET = auto()
    SEARCH = auto()
    LIST = auto()
    UPDATE = auto()
    DELETE = auto()
    SEND = auto()
    REQUEST = auto()
    APPROVE = auto()
    RISK = auto()


READING = (Verb.GET, Verb.SEARCH, Verb.LIST)


@lru_cache(maxsize=8192)
def split_words(name: str) -> tuple[str, ...]:
    """`listOpenTickets` and `list-open-ticket` are the same three words."""
    return tuple(
        _singularize(word.lower()) for word in re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+", name)
    )


def _singularize(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return f"{word[:-3]}y"
    if word.endswith(("sses", "ches", "shes", "xes", "statuses")):
        return word[:-2]
    return word[:-1] if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us")) else word


def _build_word_set(words: str) -> frozenset[str]:
    return frozenset(split_words(words))


def _build_verb_map(**synonyms: str) -> dict[str, Verb]:
    return {word: Verb[verb] for verb, words in synonyms.items() for word in _build_word_set(words)}


VERBS = _build_verb_map(
    CREATE="create add insert submit raise make register remember upsert",
    GET="get read fetch show retrieve describe recall give return",
    SEARCH="search find lookup",
    LIST="list browse enumerate",
    UPDATE="update edit amend modify patch revise replace",
    DELETE="delete remove destroy forget discard erase",
    SEND="send forward notify",
    APPROVE="approve",
)
# These are nouns or adjectives too, as in `file_read` and `get_open_orders`, so they count only if VERBS has no match.
WEAK_VERBS = _build_verb_map(
    CREATE="open new post file book save write store put log record place schedule",
    GET="view load detail info",
    SEARCH="query filter scan",
    UPDATE="set change rename append annotate",
    DELETE="archive close cancel trash drop purge withdraw",
    SEND="share email mail export invite publish",
    REQUEST="request ask propose",
    APPROVE="grant authorize authorise",
)

RISKS = _build_word_set(
    "refund pay payout transfer release deploy charge wire disburse merge terminate wipe void capture reimburse settle"
    " revoke suspend rollback restart reboot shutdown"
)
STOP_WORDS = _build_word_set(
    "action manage one many by id a an the for to of in tool api all single multiple batch new my"
)
IDS = _build_word_set("id no number num key uuid guid slug ref identifier sid gid")
SCOPES = _build_word_set(
    "account org organization organisation workspace project repo repository owner team tenant site space board"
    " channel collection database table bucket folder parent queue calendar namespace"
)
TYPES = _build_word_set("type kind class model")
TITLES = _build_word_set("title subject name summary label headline ref reference sku topic filename path")
TEXTS = _build_word_set("body description text content note message comment detail memo observation value markdown")
SECRETS = _build_word_set("password passcode passphrase pin secret")
QUERIES = _build_word_set("query q search text keyword term jql cql contains pattern filter")
CURSORS = _build_word_set("cursor after next continuation")
DESTINATIONS = _build_word_set("destination to recipient email mailbox address url webhook channel phone target")
APPROVALS = _build_word_set("approval ticket authorization authorisation confirmation consent grant")
SELF_DESCRIPTIONS = _build_word_set(
    "me whoami self account user profile status ping health version balance info current"
)
CREDENTIALS = _build_word_set("env environment secret token credential password config configuration")
# A read of these is too sensitive or too large for steps.read, which is sent hundreds of times.
SENSITIVE = CREDENTIALS | _build_word_set("key log dump export all")
# Creating or changing these alters the server's configuration.
ADMINISTRATIVE = CREDENTIALS | _build_word_set(
    "user member role permission policy webhook flow field relation schema index setting locale site redirect"
)
COPIES = _build_word_set("copy clone duplicate alias fork")
UPSERTS = _build_word_set("set put store write save upsert")
PAGE_SIZES = _build_word_set("limit size max count")
SELECTIONS = _build_word_set("select where filter query sort populate projection")
DESTRUCTIVE_WORD = re.compile(r"(flush|drop|purge|truncate|wipe)(all|db)?|admin|reset|shutdown|reboot|restart|prune")
# A tool with such a name is destructive unless it only reads.
UNBOUNDED = _build_word_set("all bulk clear exec execute eval sql script shell raw")
IDEMPOTENCY_KEY = re.compile(
    r"idempoten|dedup|nonce|^(client )?request (key|id|token)$|^(client|operation) (token|key)$"
)
