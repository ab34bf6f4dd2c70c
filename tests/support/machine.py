"""A state machine that mixes calls, marks, agents, sharing, failures, losses, evictions and restarts.

tests/promises/test_machine.py runs it briefly with a fixed seed, and scripts/soak.py at length.
"""

import json
import re
from collections import Counter, defaultdict, deque
from itertools import count

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan

import freshspan
from freshspan import layout
from freshspan.layout.attributes import BOOKKEEPING, HISTORY_SPAN
from freshspan.layout.pieces import shapes
from freshspan.restoring import Archive, group_of, holders_of
from freshspan.sdk.spans import readable, view
from support import chat
from support.downstream import meaning, with_sorted_members
from support.rig import Sink, contents, wire_bytes
from support.stage import AGENT, Stage
from support.texts import prose

#: What the runs have come across, so that a test can tell that they were not idle.
seen = Counter()

#: Every text has one of these words, and a redactor replaces them.
_WORD = re.compile(r"secret[0-9]+")
_INDEX = re.compile(r"\.[0-9]+\.")
_RULES = f"secret0 {prose('rules', 1500)}"

FORMS = {
    "openinference": lambda history: (chat.llm_attributes(history, [chat.tool("secret0")]), ()),
    "gen_ai": lambda history: (
        {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(history, indent=1)},
        (),
    ),
    "events": lambda history: (
        {"gen_ai.operation.name": "chat"},
        [(f"gen_ai.{message['role']}.message", {"content": json.dumps(message)}) for message in history],
    ),
    "state": lambda history: (
        {"openinference.span.kind": "CHAIN", "input.value": json.dumps({"messages": history})},
        (),
    ),
}
EDITS = (
    "none",
    "turn",
    "turn",
    "turn",
    "step",
    "step",
    "repeat",
    "large",
    "large",
    "slide",
    "rewrite",
    "swap",
    "cut",
)

_sessions = st.sampled_from([None, "a", "a", "b"])
_users = st.sampled_from([None, None, "u"])
_indices = st.integers(0, 3)


class Conversations(RuleBasedStateMachine):
    @initialize(
        window=st.sampled_from(["turn", "delta"]),
        max_turn_bytes=st.sampled_from([300, 16_384]),
        max_request_bytes=st.sampled_from([6_000, 4_000_000]),
        max_state_bytes=st.sampled_from([64_000_000, 64_000_000, 40_000]),
        share_within=st.sampled_from(["session", "session", "service", "service", "trace"]),
    )
    def start(self, **options):
        if options["share_within"] == "service":
            options["window"] = "delta"
        self.outcomes, self.words = deque(), count(1)
        self.sink, self.answers = Sink(self.answer), []
        #: The pools that have lost a request. By ledger: how many requests were acknowledged, and which lost.
        self.spoiled, self.acknowledged, self.lost = set(), Counter(), defaultdict(list)
        self.stage = Stage(self.sink, **options)
        self.tracers = [self.stage.tracer, self.stage.tracer, self.stage.tracer_of("other")]
        # All begin alike, so that only their tenants keep them apart.
        opening = [chat.system(self.text()), chat.user(self.text())]
        self.histories = [list(opening), list(opening)]
        self.agents, self.running, self.callers = [], [], []
        #: By span id: the tenant, and the marks that its session had had when the span began.
        self.tenants, self.epochs, self.marks = {}, {}, Counter()
        self.ledgers, self.originals, self.checked = {}, {}, 0
        self.delivered, self.stored, self.redacted = Archive(), Archive(), Archive()
        self.reordered = Archive()

    def answer(self, *_):
        self.answers.append(self.outcomes.popleft() if self.outcomes else "ok")
        return self.answers[-1]

    def text(self, size=10):
        return f"secret{next(self.words)} é" + "." * size

    def edit(self, history, how):
        if how == "step":
            call_id = f"call{next(self.words)}"
            history += [chat.calls(call_id), chat.result(call_id, self.text(100))]
        elif how == "repeat":
            history += [chat.assistant("ok"), chat.user("continue")]
        elif how in ("turn", "large"):
            history += [chat.assistant(self.text()), chat.user(self.text(2500 if how == "large" else 10))]
        elif how == "slide" and len(history) > 3:
            del history[1:3]
        elif how == "rewrite":
            history[len(history) // 2] = chat.user(self.text())
        elif how == "swap":
            history[-1], history[-2] = history[-2], history[-1]
        elif how == "cut":
            history[1:] = [chat.user(self.text())]

    def open(self, service, under, session, user, attributes):
        """Start a span under an agent, open or ended, or under none. Note whose it is."""
        parent = self.agents[-1 - under] if under < len(self.agents) else None
        own = {key: value for key, value in (("session.id", session), ("user.id", user)) if value}
        context = trace.set_span_in_context(parent) if parent else Context()
        span = self.tracers[service].start_span("span", context, attributes=attributes | own)
        _, inherited_session, inherited_user = self.tenants[parent.context.span_id] if parent else [None] * 3
        tenant = (span.resource, session or inherited_session, user or inherited_user)
        self.tenants[span.context.span_id], self.epochs[span.context.span_id] = tenant, self.marks[tenant[1]]
        return span

    def begin_call(self, caller, how):
        which, form, *whose = caller
        self.edit(self.histories[which], how)
        attributes, events = FORMS[form](self.histories[which])
        span = self.open(*whose, attributes)
        for event in events:
            span.add_event(*event)
        return span

    @rule(
        caller=st.tuples(
            st.integers(0, 1), st.sampled_from(list(FORMS)), st.integers(0, 2), _indices, _sessions, _users
        )
    )
    def new_caller(self, caller):
        self.callers.append(caller)
        self.begin_call(caller, "turn").end()

    @precondition(lambda self: self.callers)
    @rule(change=st.sampled_from([(2, 0), (2, 2), (3, 0), (3, 3), (4, "a"), (4, "b"), (5, "u"), (5, "v")]))
    def caller_like_the_last(self, change):
        caller = list(self.callers[-1])
        caller[change[0]] = change[1]
        self.new_caller(caller)

    @precondition(lambda self: self.callers)
    @rule(
        index=_indices,
        edits=st.lists(st.sampled_from(EDITS), min_size=1, max_size=5),
        outcomes=st.lists(
            st.sampled_from(["ok", "ok", "fail", "raise", "store and fail", "lose"]), max_size=4
        ),
        flush=st.sampled_from(["each", "once", "later"]),
    )
    def converse(self, index, edits, outcomes, flush):
        self.outcomes += outcomes
        for how in edits:
            self.begin_call(self.callers[-1 - index % len(self.callers)], how).end()
            if flush == "each":
                self.stage.flush()
        if flush == "once":
            self.stage.flush()

    @rule(
        lost=st.sets(st.integers(0, 8), min_size=1, max_size=3),
        form=st.sampled_from(list(FORMS)),
        how=st.sampled_from(["turn", "step", "large"]),
    )
    def converse_until_a_catch_up(self, lost, how, form):
        self.outcomes = deque("lose" if at in lost else "ok" for at in range(9))
        self.callers.append((0, form, 0, 3, f"session {next(self.words)}", None))
        self.converse(0, [how] * 9, [], "each")

    @precondition(lambda self: self.stage.options.share_within == "service")
    @rule(form=st.sampled_from(list(FORMS)), service=st.integers(0, 2))
    def open_short_sessions(self, form, service):
        """Enough of them, with the same long instructions, for the last ones to borrow."""
        for _ in range(5):
            self.histories[1] = [chat.system(_RULES), chat.user(self.text())]
            self.new_caller((1, form, service, 3, f"session {next(self.words)}", None))
            self.stage.flush()

    @precondition(lambda self: self.callers)
    @rule(how=st.sampled_from(EDITS))
    def start_slow_call(self, how):
        self.running.append(self.begin_call(self.callers[-1], how))

    @rule(under=_indices, session=_sessions, user=_users)
    def start_agent(self, under, session, user):
        self.agents.append(self.open(0, under, session, user, AGENT))
        self.running.append(self.agents[-1])

    @precondition(lambda self: self.running)
    @rule(index=_indices)
    def end_a_span(self, index):
        self.running.pop(index % len(self.running)).end()

    @rule(session=_sessions, under=_indices)
    def mark(self, session, under):
        with trace.use_span(self.agents[-1 - under] if under < len(self.agents) else trace.INVALID_SPAN):
            freshspan.mark_compaction(session)
        # Under the small cap marks are evicted too, and may then have no effect.
        self.marks[session] += session is not None and self.stage.options.max_state_bytes > 10**6

    @rule(what=st.sampled_from(["flush", "flush", "overflow", "minutes", "hours", "restart"]))
    def upset(self, what):
        if what == "overflow" and self.stage.queue:
            self.stage.queue.popleft()
        elif what == "restart":
            self.stage.pipeline.forget()
        self.stage.now += {"minutes": 40 * 60, "hours": 2 * 3600}.get(what, 0)
        self.stage.flush()

    @invariant()
    def promises_hold(self):
        assert self.stage.pipeline.engine.store.memory <= self.stage.options.max_state_bytes
        while self.stage.originals:
            span = self.stage.originals.pop()
            self.originals[span.context.span_id] = span
        # Request by request, so that no span is saved by a later one.
        for request, answer in list(zip(self.sink.requests, self.answers, strict=True))[self.checked :]:
            # Only a history can be sent ahead.
            is_lone_state = len(request) == 1 and "freshspan.ledger" not in request[0].attributes
            assert is_lone_state or wire_bytes(request) <= self.stage.options.max_request_bytes
            for span in request:
                self.content_stays_where_it_was(span)
                self.tenants_stay_apart(span)
                self.holders_are_of_the_service(span)
            if answer in ("ok", "store and fail"):
                self.nothing_is_lost(self.stored, request)
            if answer == "ok":
                self.nothing_is_lost(self.delivered, request)
                self.nothing_is_lost(self.redacted, request, _redacted)
                self.nothing_is_lost(self.reordered, request, with_sorted_members, meaning)
            if answer in ("ok", "lose"):
                self.catch_ups_mend(request, is_lost=answer == "lose")
            else:
                seen["failed"] += 1
        self.checked = len(self.sink.requests)

    def teardown(self):
        if hasattr(self, "stage"):
            self.stage.flush()
            self.promises_hold()
            self.two_sessions_can_be_deleted()

    def two_sessions_can_be_deleted(self):
        """Those of the first holders that were named, on which the most may rely."""
        spans = [view(span) for span in self.sink.delivered]
        holders = [span_id for span in spans for _, span_id in holders_of(span)]
        if not holders or self.spoiled:
            return

        def session_or_trace(span_id):
            return self.tenants[span_id][1] or self.originals[span_id].context.trace_id

        deleted = set(map(session_or_trace, holders[:2]))
        kept = [span for span in self.sink.delivered if session_or_trace(_source(span)) not in deleted]
        self.nothing_is_lost(Archive(), kept)
        seen["deleted"] += 1

    def holders_are_of_the_service(self, span):
        for _, span_id in holders_of(view(span)):
            assert self.stage.options.share_within == "service"
            assert self.tenants[span_id][0] == self.tenants[_source(span)][0]
            seen["borrowing"] += 1
        if "freshspan.layout" in span.attributes:
            lenders = {holder.pool for holder in layout.layout_of(span.attributes).holders}
            if lenders & self.spoiled:
                self.spoiled.add(span.attributes["freshspan.pool"])

    def nothing_is_lost(self, archive, request, downstream=lambda span: span, contents=contents):
        request = [view(downstream(span)) for span in request]
        for span in request:
            archive.add(span)
        for restored in archive.restore_all(request):
            if restored.missing:
                assert (
                    group_of(next(s for s in request if s.span_id == restored.span.span_id))[1]
                    in self.spoiled
                )
                seen["incomplete"] += 1
                continue
            original = self.originals[restored.span.span_id]
            assert contents(readable(restored.span)) == contents(downstream(original))

    def catch_ups_mend(self, request, is_lost):
        """A ledger's 8th and 24th request carry all that came before, so their first call is whole."""
        firsts = {span.attributes.get("freshspan.ledger"): span for span in reversed(request)}
        self.spoiled.update(span.attributes.get("freshspan.pool") for span in request if is_lost)
        for ledger, span in firsts.items():
            number = self.acknowledged[ledger] + 1
            self.lost[ledger] += [number] * is_lost
            if ledger is None or span.name == HISTORY_SPAN:
                continue
            self.acknowledged[ledger] = number
            if number in (8, 24) and self.lost[ledger] and number not in self.lost[ledger]:
                restored = self.delivered.restore(view(span))
                # What it borrowed from holders that were all lost is not its own to send again.
                has_gaps = any(state.gaps for state in restored.lists.values())
                assert not restored.missing_messages and (restored.missing_holders or not has_gaps)
                seen["mended"] += 1

    def content_stays_where_it_was(self, span):
        assert _words(span) <= _words(self.originals[_source(span)])
        ours = {key: value for key, value in span.attributes.items() if key.startswith("freshspan.")}
        assert set(ours) <= set(BOOKKEEPING)
        if ours:
            # A digest would be a large number, or text that is not the name of an attribute.
            described = layout.layout_of(ours)
            assert all(abs(number) < 10**6 for number in described.pieces)
            assert not any(
                re.search(r"[0-9]{5}|secret", text.shape + text.attribute) for text in described.texts
            )
            for entry in described.lists:
                assert all(abs(number) < 10_000 for number in entry.numbers + entry.indices)
                assert not "".join(gap for gap, _ in entry.spacing).strip(", \n")
                assert set(entry.path) <= {"messages", "tools"}
            seen["ahead" if span.name == HISTORY_SPAN else ours.get("freshspan.freshness", "pool only")] += 1
            seen["with holes"] += any(shapes.has_holes(text.shape) for text in described.texts)
            seen["omitting"] += bool(ours.get("freshspan.omitted"))

    def tenants_stay_apart(self, span):
        source = _source(span)
        per_trace = self.stage.options.share_within == "trace" and span.context.trace_id
        if pool := span.attributes.get("freshspan.pool"):
            whose = (self.tenants[source], per_trace)
            assert self.ledgers.setdefault(pool, whose) == whose
        if ledger := span.attributes.get("freshspan.ledger"):
            whose = (self.tenants[source], self.epochs[source], per_trace)
            assert self.ledgers.setdefault(ledger, whose) == whose
            if span.name == HISTORY_SPAN:
                assert (span.attributes.get("session.id"), span.attributes.get("user.id")) == whose[0][1:]


def _source(span):
    return (span.parent if span.name == HISTORY_SPAN else span.context).span_id


def _words(span):
    """Each word of content, with the attribute that holds it."""
    pairs = [(_INDEX.sub(".N.", key), value) for key, value in span.attributes.items()]
    pairs += [(event.name, event.attributes.get("content")) for event in span.events]
    return {(key, word) for key, value in pairs for word in _WORD.findall(str(value))}


def _redacted(span):
    def clean(attributes):
        return {k: _WORD.sub("***", v) if isinstance(v, str) else v for k, v in attributes.items()}

    events = [Event(event.name, clean(event.attributes), event.timestamp) for event in span.events]
    return ReadableSpan(span.name, span.context, span.parent, span.resource, clean(span.attributes), events)
