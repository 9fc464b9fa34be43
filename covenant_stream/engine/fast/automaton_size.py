"""Tells whether a pattern's DFA stays small.

Some, such as `[A-Z]\\w{15}` anywhere in a string, need a state for each subset of their positions. RE2 then
thrashes, and is far slower than parsing the record.
"""

from covenant_stream.contract.pattern_syntax import Anchor, Chars, Choice, Node, Repeat, Series

_STATES_PER_POSITION = 4
_SPARE_STATES = 300
_MOST_POSITIONS = 5000
_ANY = Chars(((0, 0x10FFFF),))


class _Automaton:
    """A position automaton. Sets of positions and of characters are bits; non-ASCII is one character."""

    def __init__(self) -> None:
        self.characters: list[int] = [0]
        self.follow: list[int] = [0]

    def add(self, node: Node, ends: list[int]) -> list[int]:
        """Append a node after the positions `ends`, and give the positions where it can end."""
        match node:
            case Chars(ranges) if len(self.follow) <= _MOST_POSITIONS:
                position, characters = len(self.follow), 0
                for low, high in ranges:
                    characters |= (2 << min(high, 128)) - (1 << min(low, 128))
                self.characters.append(characters)
                self.follow.append(0)
                for end in ends:
                    self.follow[end] |= 1 << position
                return [position]
            case Series(parts):
                for part in parts:
                    ends = self.add(part, ends)
            case Choice(options):
                return sorted({end for option in options for end in self.add(option, ends)})
            case Repeat(body, least, most):
                return self._repeat(body, least, most, ends)
            case Anchor() | Chars():
                pass
        return ends

    def _repeat(self, body: Node, least: int, most: int | None, ends: list[int]) -> list[int]:
        for _ in range(least):
            ends = self.add(body, ends)
        possible, first_new = set(ends), len(self.follow)
        entered_from = ends[0]
        for _ in range(1 if most is None else most - least):
            ends = self.add(body, ends)
            possible.update(ends)
        if most is None:
            for end in ends:
                self.follow[end] |= self.follow[entered_from] >> first_new << first_new
        return sorted(possible)

    def has_at_most(self, limit: int) -> bool:
        by_character = {
            sum(1 << position for position, taken in enumerate(self.characters) if taken >> code & 1)
            for code in range(129)
        }
        seen, waiting = {1}, [1]
        while waiting and len(seen) <= limit:
            state, reachable = waiting.pop(), 0
            while state:
                reachable |= self.follow[state.bit_length() - 1]
                state ^= 1 << (state.bit_length() - 1)
            successors = {reachable & takers for takers in by_character} - seen
            seen |= successors
            waiting += successors
        return len(seen) <= limit


def stays_small(node: Node, open_start: bool, open_end: bool) -> bool:
    """An open end lets any text come before or after the match."""
    automaton, anything = _Automaton(), (Repeat(_ANY, 0, None),)
    automaton.add(Series((*anything * open_start, node, *anything * open_end)), [0])
    positions = len(automaton.follow)
    return positions <= _MOST_POSITIONS and automaton.has_at_most(
        positions * _STATES_PER_POSITION + _SPARE_STATES
    )
