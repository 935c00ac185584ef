"""A flag may stand anywhere among a command's words, as it may for kubectl."""

import pytest

from tenure import TenureError
from tenure.cli import COMMANDS, build_parser
from tenure.commandline import Parser

PARSER = build_parser(list(COMMANDS))


@pytest.mark.parametrize(
    ("command", "words", "expected"),
    [
        ("catalog sync", "broker cloud", {"name": "cloud"}),
        ("catalog sync", "cloud", {"name": "cloud"}),
        ("catalog sync", "broker", {"name": "broker"}),
        ("catalog sync", "broker broker", {"name": "broker"}),
        ("catalog unbind", "db", {"instance": "db"}),
        ("catalog describe", "instance db", {"kind": "instance", "name": "db"}),
        ("leaders", "scheduler", {"name": "scheduler"}),
        ("history", "a/b", {"lock": "a/b"}),
    ],
)
def test_a_flag_may_stand_before_between_or_after_the_words(command, words, expected):
    words = words.split()
    for at in range(len(words) + 1):
        args = PARSER.parse_args([*command.split(), *words[:at], "--context", "x", *words[at:]])
        assert vars(args).items() >= (expected | {"context": "x"}).items()


def test_an_optional_word_may_follow_a_flag_in_any_command():
    parser = Parser()
    parser.add_argument("first")
    parser.add_argument("second", nargs="?")
    parser.add_argument("-n")
    assert vars(parser.parse_args(["a", "-n", "x", "b"])) == {"first": "a", "second": "b", "n": "x"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-n x", "required: NAME"),
        ("broker -n x a b", "unrecognized arguments: b"),
        ("broker -n x a --now", "unrecognized arguments: --now"),
        ("class -n x a", "invalid choice: 'class'"),
    ],
)
def test_a_mistake_among_mixed_words_is_named(words, cause):
    with pytest.raises(TenureError, match=f"{cause}.*tenure catalog sync --help"):
        PARSER.parse_args(["catalog", "sync", *words.split()])
