"""Finds one function's stores and calls, by running its instructions on names instead of values.

It goes through the code once, from the top. A variable stands for what was last assigned to it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from heapgraph.analysis.source.places import (
    ABSENT_KEY,
    ANY_ATTRIBUTE,
    ANY_ENTRY,
    NOWHERE,
    Place,
    PlaceStep,
    SiteValue,
    StoredFunction,
    StoreSite,
)
from heapgraph.graph.schema import (
    CONSTANT_VALUE,
    COUNTED_VALUE,
    EMPTY_VALUE,
    NUMBER_VALUE,
    Action,
    Base,
    Storing,
)

ADDS_ONE = {"append", "appendleft", "add", "insert", "put", "put_nowait"}
ADDS_MANY = {"extend", "extendleft", "update", "write", "writelines"}
ADDS_TO_FIRST_ARGUMENT = {"heappush", "heapreplace", "heappushpop", "insort"}
SETS_BY_NAME = {"register_buffer", "register_parameter", "add_module", "register_module"}
GIVES_ENTRY = {"get", "setdefault"}
GIVES_ENTRIES = {"values", "items", "reversed", "enumerate"}
GIVES_NUMBER = {"item", "float", "int", "bool", "len"}  # but a tensor's float() does not
GIVES_SUBSET = {"filter", "list", "tuple", "set", "dict", "sorted", "deque"}
EMPTY_WITHOUT_ARGUMENTS = {"list", "dict", "set", "OrderedDict", "deque", "Queue", "SimpleQueue"}
LEAVES_TENSOR = ("numpy", "tolist")
TRIMMING = "__delitem__"  # stands for any line that removes entries without calling a method
RAISE = "raise"  # stands for that statement, as if it were a method of the exception
SELVES = ("self", "cls")
MAX_OPERANDS = 8
MAX_STACK = 10_000  # a damaged file may claim any height


class Instruction(NamedTuple):
    """A row of `Graph.instructions`, with its name as a string."""

    action: int
    argument: int
    effect: int
    line: int
    name: str


@dataclass(slots=True)
class StackSlot:
    """What is known of a slot of the stack. The first fields are those of a `SiteValue`."""

    place: Place = NOWHERE
    kind: str = ""
    called: str = ""
    key: str = ""
    parameters: tuple[str, ...] = ()
    operands: tuple[Place, ...] = ()  # of the arithmetic that made it
    subset_of: Place = NOWHERE  # the container whose items it has, or some of them

    def value(self) -> SiteValue:
        return SiteValue(self.place, self.kind, self.called, self.key, self.parameters)

    def as_key(self) -> PlaceStep:
        is_self = self.place == Place(Base.SELF, "self")
        return PlaceStep(True, self.key, "self" if is_self else self.place.parameter)

    def as_owner(self) -> Place:
        """Return the place in which code reaches the value's attributes and entries."""
        return Place(Base.UNKNOWN, self.called) if self.place == NOWHERE else self.place


NULL = StackSlot()


def _parameters_in(slots: list[StackSlot]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for slot in slots for name in slot.parameters))


class Interpreter:
    """Finds the sites of one function. `detaching_calls` names the methods that drop a graph."""

    def __init__(
        self, function: StoredFunction, code: list[Instruction], detaching_calls: Collection[str]
    ) -> None:
        self._function, self._code, self._detaching_calls = function, code, detaching_calls
        self._parameters = [each.name for each in code if each.action == Action.PARAMETER]
        self._stack: list[StackSlot] = []
        self._variables: dict[str, StackSlot] = {}
        self._makers: dict[Place, str] = {}  # the call whose result each variable has
        self._homes: dict[Place, Place] = {}  # where a variable's object is stored later
        self._keywords: list[str] = []
        self._at, self._in_handler = 0, False
        self.returned: list[Place] = []  # once `sites` has been called
        self._found: list[tuple[int, StoreSite]] = []
        self._loops: list[tuple[int, int]] = []

    def sites(self) -> list[StoreSite]:
        """Interpret the code, and return its stores and calls. A parameter counts as a store."""
        self._run()
        for at, site in list(self._found):
            home = self._homes.get(Place(site.place.base, site.place.start))
            if home and site.place.steps and site.how is not Storing.CALL:
                self._found.append((at, site._replace(place=home.then(*site.place.steps))))
        function = self._function
        sites = [
            StoreSite(
                Place(Base.LOCAL, name),
                Storing.ASSIGN,
                SiteValue(),
                function.line,
                function,
                function,
            )
            for name in self._parameters
            if name not in SELVES
        ]
        for at, site in self._found:
            starts = [start for start, end in self._loops if start <= at <= end]
            sites.append(site._replace(loop_line=self._code[min(starts)].line) if starts else site)
        return sites

    def _run(self) -> None:
        """Interpret every instruction once, merging the stacks where jumps meet."""
        at_targets, is_reached = dict[int, list[StackSlot]](), True
        ordinary_targets = set[int]()  # of the jumps that are outside exception handlers
        for self._at, instruction in enumerate(self._code):  # noqa: B020
            if self._at in ordinary_targets:
                self._in_handler = False
            elif not is_reached:
                self._in_handler = True
            if (other := at_targets.pop(self._at, None)) is not None:
                pairs = zip(reversed(other), reversed(self._stack), strict=False)
                merged = [first if first is second else StackSlot() for first, second in pairs]
                self._stack = merged[::-1] if is_reached else other
            is_reached = instruction.action != Action.END_BLOCK
            if not is_reached:
                self._stack = []
            elif instruction.action != Action.JUMP:
                self._step(instruction)
            elif instruction.argument <= self._at:
                self._loops.append((max(instruction.argument, 0), self._at))
            else:
                size = max(len(self._stack) + instruction.effect, 0)
                at_targets[instruction.argument] = [*self._stack, StackSlot()][:size]
                if not self._in_handler:
                    ordinary_targets.add(instruction.argument)

    def _pop(self) -> StackSlot:
        """Pop a value, which is unknown on an empty stack, as an exception handler starts with."""
        return self._stack.pop() if self._stack else StackSlot()

    def _pop_many(self, count: int) -> list[StackSlot]:
        """Pop `count` values, and return them in the order that they were pushed."""
        return [self._pop() for _ in range(min(count, MAX_STACK))][::-1]

    def _resize_stack(self, change: int) -> list[StackSlot]:
        """Push unknown values or pop some, and return those that were popped."""
        self._stack += [StackSlot() for _ in range(min(change, MAX_STACK - len(self._stack)))]
        return self._pop_many(-change)

    def _load_local(self, name: str) -> StackSlot:
        """Return what a local variable stands for, which may be a place that it aliases."""
        if name in SELVES:
            return StackSlot(Place(Base.SELF, name))
        if known := self._variables.get(name):
            return StackSlot(known.place, parameters=known.parameters)
        if name in self._parameters:
            return StackSlot(Place(Base.PARAMETER, name), parameters=(name,))
        return StackSlot(Place(Base.LOCAL, name))

    def _step(self, instruction: Instruction) -> None:
        """Interpret one instruction. The commonest are here, and the others in `_rarer_step`."""
        stack, (action, argument, effect, _, name) = self._stack, instruction
        match action:
            case Action.LOAD_LOCAL:
                stack.append(self._load_local(name))
            case Action.LOAD_ATTRIBUTE:
                owner = self._pop()
                place = owner.place if name == "__class__" else owner.as_owner().attribute(name)
                called = owner.called if owner.called in self._detaching_calls else ""
                stack.append(StackSlot(place, called=called, parameters=owner.parameters))
            case Action.NULL:
                stack.append(NULL)
            case Action.CONSTANT:
                stack.append(
                    StackSlot(kind=CONSTANT_VALUE, key=(name or ABSENT_KEY) if argument else "")
                )
            case Action.LOAD_GLOBAL:
                stack.append(StackSlot(Place(Base.GLOBAL, name)))
            case Action.CALL:
                arguments, (first, second) = self._pop_many(argument), self._pop_many(2)
                result = self._call(second if first is NULL else first, arguments)
                if first is not NULL and second is not NULL:  # a comprehension, and its iterator
                    result.subset_of = second.subset_of
                stack.append(result)
            case Action.STORE_LOCAL:
                self._store_local(name, self._pop())
            case Action.NO_RESULT | Action.DELETE:
                self._resize_stack(effect)
            case _:
                self._rarer_step(instruction)

    def _rarer_step(self, instruction: Instruction) -> None:
        """Interpret one instruction of a kind that `_step` does not handle."""
        stack, (action, argument, effect, _, name) = self._stack, instruction
        match action:
            case Action.LOAD_ITEM:
                container, key = self._pop_many(2)
                is_slice = key.place == NOWHERE and not key.kind
                subset_of = container.place if is_slice else NOWHERE
                place = container.as_owner().then(key.as_key())
                stack.append(StackSlot(place, parameters=container.parameters, subset_of=subset_of))
            case Action.LOAD_SLICE:
                container, *_ = self._resize_stack(effect - 1) or [StackSlot()]
                stack.append(StackSlot(parameters=container.parameters, subset_of=container.place))
            case Action.STORE_GLOBAL | Action.STORE_NAME:
                in_class = action == Action.STORE_NAME and self._function.name != "<module>"
                place = (
                    Place(Base.SELF, "cls").attribute(name)
                    if in_class
                    else Place(Base.GLOBAL, name)
                )
                self._store(place, self._pop())
            case Action.STORE_ATTRIBUTE:
                self._store(self._pop().as_owner().attribute(name), self._pop())
            case Action.STORE_ITEM:
                value, container, key = self._pop_many(3)
                self._store(container.as_owner().then(key.as_key()), value, key=key)
            case Action.DELETE_ITEM:
                container, _ = self._pop_many(2)
                self._add_site(container.place, Storing.CALL, SiteValue(called=TRIMMING))
            case Action.OPERATOR:
                stack.append(_arithmetic(*self._pop_many(2)))
            case Action.FORMAT:
                self._resize_stack(effect - 1)
                stack.append(StackSlot(kind="str"))
            case Action.COPY | Action.SWAP | Action.FILL:
                self._shuffle(instruction)
            case Action.BUILD:
                parameters = _parameters_in(self._resize_stack(effect - 1))
                stack.append(
                    StackSlot(kind=name if argument else EMPTY_VALUE, parameters=parameters)
                )
            case Action.ITERATE:
                iterable = self._pop()
                iterator = StackSlot(iterable.place, parameters=iterable.parameters)
                iterator.subset_of = iterable.place
                stack += [iterator, iterator] if effect else [iterator]
            case Action.NEXT:
                iterator = stack[-1] if stack else StackSlot()
                stack.append(
                    StackSlot(iterator.place.then(ANY_ENTRY), parameters=iterator.parameters)
                )
            case Action.UNPACK:  # of a pair from items() or enumerate(), the entry is the second
                pair = self._pop()
                stack.append(StackSlot(pair.place, parameters=pair.parameters))
                self._resize_stack(argument - 1)
            case Action.KEYWORD:
                self._keywords.append(name)
            case Action.CALL_UNPACKED:
                function, *rest = [s for s in self._resize_stack(effect - 1) if s is not NULL] or [
                    StackSlot()
                ]
                name, receiver = _callee(function.place)
                self._add_site(receiver, Storing.CALL, SiteValue(called=name))
                stack.append(StackSlot(called=name, parameters=_parameters_in(rest)))
            case Action.RETURN:
                self.returned.append(place := self._pop().place)
                self._homes.setdefault(place, Place(Base.RESULT, self._function.name))
            case Action.RAISE:  # which adds to the exception's traceback
                for error in self._resize_stack(effect)[:1]:
                    self._add_site(error.place, Storing.CALL, SiteValue(called=RAISE))
            case Action.PARAMETER:
                pass
            case _:
                stack.append(StackSlot(parameters=_parameters_in(self._resize_stack(effect - 1))))

    def _shuffle(self, instruction: Instruction) -> None:
        """Interpret an instruction that copies, swaps or fills a deeper slot of the stack."""
        stack, depth = self._stack, min(max(instruction.argument, 1), MAX_STACK)
        added = self._resize_stack(instruction.effect) if instruction.action == Action.FILL else []
        stack[:0] = [StackSlot() for _ in range(depth - len(stack))]
        if instruction.action == Action.COPY:
            stack.append(stack[-depth])
        elif instruction.action == Action.SWAP:
            stack[-1], stack[-depth] = stack[-depth], stack[-1]
        elif (filled := stack[-depth]) is not NULL:
            filled.kind = "" if filled.kind == EMPTY_VALUE else filled.kind
            filled.parameters = _parameters_in([filled, *added])
            if depth > 1:  # a comprehension's result, with its iterator above it
                filled.subset_of = stack[1 - depth].subset_of

    def _add_site(
        self,
        place: Place,
        how: Storing,
        value: SiteValue,
        arguments: dict[int | str, StackSlot] | None = None,
    ) -> None:
        if value.called if how is Storing.CALL else place.last_name:
            line, function = self._code[self._at].line, self._function
            passed = tuple(
                (label, slot.value()._replace(maker=self._makers.get(slot.place, slot.called)))
                for label, slot in (arguments or {}).items()
            )
            maker = self._makers.get(Place(place.base, place.start), "")
            maker = place.start if place.base is Base.UNKNOWN else maker
            site = StoreSite(place, how, value, line, function, function, 0, passed, maker)
            self._found.append((self._at, site._replace(in_handler=self._in_handler)))

    def _store(
        self,
        place: Place,
        slot: StackSlot,
        how: Storing = Storing.ASSIGN,
        key: StackSlot | None = None,
    ) -> None:
        """Record that a value is stored in a place, or accumulated if it is computed from that."""
        if slot.subset_of == place != NOWHERE:  # the line only removes items
            self._add_site(place, Storing.CALL, SiteValue(called=TRIMMING))
            return
        if not place.steps:
            self._makers[place] = slot.called
        if place in slot.operands:
            how = Storing.ACCUMULATE
            self._add_site(
                place.then(ANY_ENTRY), Storing.INSERT, SiteValue(parameters=slot.parameters)
            )
        # A dict keeps its key too.
        parameters = _parameters_in([slot] if key is None else [slot, key])
        self._add_site(place, how, slot.value()._replace(parameters=parameters))
        if slot.place.base is Base.LOCAL and not slot.place.steps:
            self._homes[slot.place] = place
        elif slot.place == NOWHERE and slot is not NULL:  # for the next target of `a = b = []`
            slot.place = place

    def _store_local(self, name: str, slot: StackSlot) -> None:
        """Record an assignment to a local variable, and what that variable now aliases."""
        place, known = Place(Base.LOCAL, name), slot.place
        if (old := self._load_local(name).place) in slot.operands:
            self._add_site(
                old.then(ANY_ENTRY), Storing.INSERT, SiteValue(parameters=slot.parameters)
            )
            slot.operands = (place,)
        if name not in SELVES:
            self._store(place, StackSlot(NOWHERE, slot.kind, slot.called, operands=slot.operands))
        is_alias = known.last_name and (known.base is not Base.LOCAL or known.start != name)
        self._variables[name] = StackSlot(known if is_alias else place, parameters=slot.parameters)
        if known == NOWHERE and slot is not NULL:
            slot.place = place

    def _call(self, function: StackSlot, arguments: list[StackSlot]) -> StackSlot:
        """Record a call, and what it stores if it is one such as `append`. Returns its result."""
        keywords, self._keywords = self._keywords, []
        name, owner = _callee(function.place)
        count = max(len(arguments) - len(keywords), 0)
        first, last = (arguments[0], arguments[count - 1]) if count else (StackSlot(), StackSlot())
        labels: list[int | str] = [*range(count), *keywords]
        self._add_site(
            owner, Storing.CALL, SiteValue(called=name), dict(zip(labels, arguments, strict=False))
        )
        if name in ADDS_ONE and count:
            self._store(owner.then(ANY_ENTRY), last if name == "insert" else first, Storing.INSERT)
        elif name in ADDS_MANY and arguments:
            self._add_site(
                owner.then(ANY_ENTRY),
                Storing.INSERT,
                SiteValue(parameters=_parameters_in(arguments)),
            )
        elif name in ADDS_TO_FIRST_ARGUMENT and count > 1:
            self._store(first.place.then(ANY_ENTRY), last, Storing.INSERT)
        elif name == "setdefault" and count:
            value = last if count > 1 else StackSlot(kind=CONSTANT_VALUE)
            self._store(owner.then(first.as_key()), value, Storing.INSERT, key=first)
        elif (name in SETS_BY_NAME and count > 1) or (name == "setattr" and count > 2):
            holder, key = (first.place, arguments[1]) if name == "setattr" else (owner, first)
            self._store(holder.attribute(key.key or ANY_ATTRIBUTE), last)
        elif name[:1].isupper():
            for keyword, argument in zip(keywords, arguments[count:], strict=False):
                self._store(Place(Base.CONSTRUCTOR, name).attribute(keyword), argument)
        result = self._call_result(name, function, owner, first, count)
        result.parameters = _parameters_in([function, *arguments])
        return result

    def _call_result(
        self, name: str, function: StackSlot, owner: Place, first: StackSlot, count: int
    ) -> StackSlot:
        """Return what is known of a call's result, from the name of the function."""
        if name in GIVES_ENTRY and count:
            return StackSlot(owner.then(first.as_key()))
        if name in GIVES_ENTRIES:
            return StackSlot(first.place if count else owner)
        if name == "type" and first.place == Place(Base.SELF, "self"):
            return StackSlot(first.place)
        if name == "defaultdict" or (name in EMPTY_WITHOUT_ARGUMENTS and not count):
            return StackSlot(kind=EMPTY_VALUE)
        if name in GIVES_NUMBER and (name == "item" or not function.place.steps):
            return StackSlot(kind=NUMBER_VALUE)
        is_detached = function.called in self._detaching_calls and name not in LEAVES_TENSOR
        subset_of = first.subset_of if name in GIVES_SUBSET else NOWHERE
        return StackSlot(called=function.called if is_detached else name, subset_of=subset_of)


def _callee(function: Place) -> tuple[str, Place]:
    """Split the place of a called function into its name and its receiver, if it is a method."""
    if not function.steps:
        return function.start, NOWHERE
    if function.steps[-1].is_entry:
        return "", NOWHERE
    return function.steps[-1].name, function._replace(steps=function.steps[:-1])


def _arithmetic(left: StackSlot, right: StackSlot) -> StackSlot:
    """Return what is known of the result of a binary operator."""
    operands = dict.fromkeys((left.place, right.place, *left.operands, *right.operands))
    operands.pop(NOWHERE, None)
    kind = ""
    if right.kind == CONSTANT_VALUE:
        kind = NUMBER_VALUE if left.kind == NUMBER_VALUE else COUNTED_VALUE
    parameters = _parameters_in([left, right])
    return StackSlot(kind=kind, parameters=parameters, operands=tuple(operands)[:MAX_OPERANDS])
