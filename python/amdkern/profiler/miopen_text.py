"""Finds MIOpenDriver's commands in logs, scripts and messages: each one whole, or with why it may not be."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from amdkern.profiler.miopen_flags import DTYPES, ENDING, FLAGS, LOGGED, PROBLEM, PROGRAM, name_of

FLAG = re.compile(r"--?(?:[A-Za-z_!@#$%^]|[a-z][\w-]+)")

# What word processors, web pages and PDFs put for dashes and quotes, and the marks that they hide in text.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\xad\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_QUOTED_WORD = re.compile(r"""(?<![^ =])\\?(["'])([^ "'\\]+)\\?\1(?!\S)""")
_ESCAPED_FLAG = re.compile(r"-\\(?=[!@#$%^])")
_EQUALS = re.compile(r"(?<!\S)(--?\w+)=")
_CONTINUED = re.compile(r"(?:\\| [`^])$")  # by a Unix shell, PowerShell or cmd
_REPLY_MARKS = re.compile(r"^[> ]+(?=-)")

_HINT = re.compile(r"conv|Driver|LogCmd|[-\ufffd](?![\d ])")  # most lines of a verbose log have none
_START = re.compile(
    r"(?P<mark>\[LogCmd\w*Convolution\])"
    rf"""|{PROGRAM}(?:\.exe)?["']?:? (?!{PROGRAM})(?P<named>\w+)"""
    r"|\b(?P<typed>conv(?:b?fp|int|tf)\d+)(?=$| --?\w| \S{1,4} \d)"
    r"|(?<![\w=./-])(?<!-m )(?<!-mode )(?P<plain>conv)(?=$| --?\w)"
)
# At a shell's syntax, a quote, the next cell, or another rank's line.
_END = re.compile(r"(?<!\S)(?:#|\d?>|&)|[|;\"'`,\\]|MIOpen")
_OTHER_PROGRAM = re.compile(r"(?<!\S)#|[|;&] ?[a-z./]")  # or a comment
_SETTING = re.compile(
    r"[-\ufffd](?<!\w.)({})[ \"',;=]+(?:\d|N[CDH]|conv|trans|same|valid)".format(
        "|".join(re.escape(spelling) for short, (name, _) in FLAGS.items() for spelling in (name, short))
    )
)
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_MANY_SETTINGS = 3  # other programs share a flag or two with the driver, as in `srun -n 8 -c 4`

_VALUES = {*DTYPES, "NCHW", "NHWC", "NCDHW", "NDHWC", "trans", "default", "same", "valid"}
_SIZES = {name for name, default in PROBLEM.values() if default.isdecimal()} - ENDING
_ALWAYS_LOGGED = set(LOGGED) - {"mode"}
_CUT_SHORT = "the command is cut short, or mixed with another line"


@dataclass
class Command:
    line: int
    kind: str = ""  # none if only the mark of a log's line has come
    words: list[str] = field(default_factory=list)
    fault: str = ""
    is_logged: bool = False  # by MIOpen itself, so that it is known what it must have
    is_named: bool = False  # after the driver's name
    is_open: bool = True  # nothing on its line has ended it
    given: set[str] = field(default_factory=set)

    def add(self, words: list[str]) -> None:
        self.words += words
        self.given.update(filter(None, map(name_of, words)))

    def is_cut(self) -> bool:
        """Whether it lacks something that MIOpen logged."""
        return self.is_logged and not (self.given >= _ALWAYS_LOGGED and "time" in self.given)

    def is_mixed(self) -> bool:
        """Whether it has more than MIOpen logged."""
        return self.is_logged and sum(name_of(word) in _ALWAYS_LOGGED for word in self.words) > len(
            _ALWAYS_LOGGED
        )

    def awaits_value(self) -> bool:
        return len(self.words) % 2 == 1

    def awaits_mode(self) -> bool:
        return self.awaits_value() and "mode".startswith(self.words[-1].lstrip("-"))

    def ends_in_size(self) -> bool:
        return bool(self.words) and not self.awaits_value() and name_of(self.words[-2]) in _SIZES

    def mend(self, piece: str, is_sure: bool) -> bool:
        """Adds the rest of the last word, if that is what the piece is."""
        word = (self.words[-1] if self.words else self.kind) + piece
        if not (is_sure or word in _VALUES or name_of(word) or self.words[-1:] in (["-"], ["--"])):
            return False
        if self.words:
            self.words.pop()
            self.add([word])
        else:
            self.kind = word
        return True

    def spoil(self, fault: str) -> None:
        self.fault, self.is_open = self.fault or fault, False

    def finished(self) -> Iterator["Command"]:
        """Nothing if the text only speaks of the driver or of a convolution."""
        has_flags = bool(self.words) and self.words[0].startswith("-")
        is_conv = any(kind.startswith(self.kind) for kind in DTYPES)
        if not (self.is_logged or self.fault or has_flags or (is_conv and (self.is_named or self.words))):
            return
        if is_conv and (self.is_cut() or self.is_mixed()):
            self.spoil(_CUT_SHORT)
        elif self.kind == "conv" and not self.is_named and not self.given.issuperset(LOGGED[:5]):
            self.spoil(f"`conv` may be the end of `-m conv`; if it starts a command, put {PROGRAM} before it")
        yield self


def _tidied(line: str) -> str:
    text = " ".join(word for word in line.split() if word != "\\")
    text = _ESCAPED_FLAG.sub("-", _QUOTED_WORD.sub(r"\2", _REPLY_MARKS.sub("", text)))
    return _EQUALS.sub(r"\1 ", text) if "=" in text else text


def _split(text: str) -> tuple[list[str], str]:
    """The words that can be a command's, and the text after them."""
    end = found.start() if (found := _END.search(text)) else len(text)
    return text[:end].split(), text[end:]


def plain_text(line: str) -> str:
    """Without a terminal's colours, or the dashes and quotes of an editor."""
    return _COLOUR.sub("", line if line.isascii() else line.translate(_TYPOGRAPHY)).rstrip()


class _Scanner:
    """Holds back the last command, since a later line may go on with it."""

    def __init__(self) -> None:
        self.last = Command(0, kind="none", is_open=False)
        self.done: list[Command] = []
        self._number = 0
        self._is_near = False  # only blank lines have come since the last command's text
        self._continuation = ""  # what the previous line's backslash stands for: a "space", or "nothing"

    def _stray(self, text: str) -> None:
        """Flags outside any command may be the rest of the last one, or of one whose start is lost."""
        text, last = _ESCAPED_SPACE.sub(" ", text), self.last
        if not (first := _SETTING.search(text)):
            return
        are_many = len(_SETTING.findall(text)) >= _MANY_SETTINGS
        leads = not any(map(str.isalnum, text[: first.start()]))
        is_new = name_of(f"-{first[1]}") not in last.given
        takes_more = last.kind in DTYPES and (last.is_cut() or not last.is_logged)
        if takes_more and is_new and (self._is_near or are_many or leads):
            last.spoil(f"{first[0].split()[0]!r} in line {self._number} may belong to the command")
        elif are_many or leads:
            fault = f"these flags follow none of {', '.join(DTYPES)}"
            self.done.append(Command(self._number, fault=fault))

    def _take(self, words: list[str], rest: str) -> None:
        last = self.last
        last.add(words)
        last.is_open &= not rest
        self._is_near = True
        if last.ends_in_size() and (more := re.match(r"[,']\d[\d,'.]*", rest)):
            last.spoil(f"{' '.join(last.words[-2:])}{more[0]} must be one whole number, in digits alone")
        self._stray(_OTHER_PROGRAM.split(rest, maxsplit=1)[0])

    def _goes_on(self, text: str, is_whole_line: bool) -> bool:
        """Gives the last command the start of a line, if that is more of it."""
        last, (words, rest) = self.last, _split(text)
        if not (last.kind and last.is_open and words):
            return False
        first, continuation = words[0], self._continuation if is_whole_line else ""
        is_lone_value = is_whole_line and (len(words) == 1 or words[1].startswith("-"))
        if last.mend(first, is_sure=continuation == "nothing" and first.isdecimal() and last.ends_in_size()):
            words = words[1:]
        elif continuation or (last.awaits_value() and is_lone_value):
            pass
        elif first.isdecimal() and is_lone_value and last.ends_in_size():
            last.spoil(f"{' '.join(last.words[-2:])} may go on with {first} in line {self._number}")
            return True
        elif not FLAG.fullmatch(first) or name_of(first) in last.given:
            return False
        self._take(words, rest)
        return True

    def _begin(self, start: re.Match[str], text: str) -> None:
        before, kind = self.last, "" if start["mark"] else start[start.lastgroup or 0]
        if kind and not before.kind and self._is_near:
            before.kind = kind
        else:
            self.done += before.finished()
            self.last = Command(self._number, kind, is_logged=not kind)
            if self._is_near and before.is_cut():  # the rest of that one may come before this one's own
                self.last.is_open = False
                if before.line == self._number:
                    self.last.spoil(_CUT_SHORT)
        self.last.is_named, self._is_near = bool(start["named"]), True
        if kind:
            self._take(*_split(text))
        else:
            self._stray(text)

    def _scan(self, text: str) -> None:
        starts = list(_START.finditer(text))
        if self._is_near and self.last.awaits_mode():
            starts = [start for start in starts if not start["plain"]]
        head, *tails = (
            text[begin:end]
            for begin, end in zip(
                (0, *(start.end() for start in starts)),
                (*(start.start() for start in starts), None),
                strict=True,
            )
        )
        if not (self._is_near and self._goes_on(head, is_whole_line=not starts)):
            self._stray(head)
            is_path = not self.last.kind and " " not in head  # the driver's, after a log's mark
            self._is_near &= bool(starts) or is_path
        for start, tail in zip(starts, tails, strict=True):
            self._begin(start, tail)

    def feed(self, line: str) -> None:
        self._number += 1
        line = plain_text(line)
        if not (self._is_near or _HINT.search(line)):
            return
        body = _CONTINUED.sub("", line)
        if body[:1].isspace() and self._continuation:
            self._continuation = "space"
        if text := _tidied(body):
            self._scan(text)
        self._continuation = "" if body == line else "nothing" if body[-1:].isdecimal() else "space"


def commands(lines: Iterable[str]) -> Iterator[Command]:
    scanner = _Scanner()
    for line in lines:
        scanner.feed(line)
        yield from scanner.done
        scanner.done.clear()
    yield from scanner.last.finished()


def has_command(text: str) -> bool:
    return bool(_START.search(_tidied(text.translate(_TYPOGRAPHY))))
