"""Runs on a lab node in Python's place: the real agent, with its answers passed through a test's `lie`."""

import json
import os
import random
import sys
import time
import types

ODD = [
    *(None, True, 0, -1, 1.5, 1 << 70, 10**400, float("nan"), float("inf"), 1e300),
    *("", "\0", "\ud800", "\udcff", "-1", "../../x", "\x1b]0;x\x07", "x" * 5000),
    *([], [[]], [None], ["x"], {}, {"": {}}, {"error": "absent"}),
]


def places(value, path=()):
    yield path
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def spoilt_text(text, chance):
    if text[:1] in ("{", "["):
        try:
            return json.dumps(spoilt(json.loads(text), chance)) if chance.random() < 0.95 else "[" * 100_000
        except (ValueError, RecursionError):
            pass
    words = text.split(" ")
    words[chance.randrange(len(words))] = chance.choice(["", "nan", "9" * 5000, "-1", "\0", "\udcff", "\n", "²", "["])
    return " ".join(words)[: chance.choice([None, None, len(text) // 2])]


def spoilt(value, chance):
    """A copy with one part dropped, doubled or replaced."""
    holder = whole = json.loads(json.dumps([value]))
    *way, key = (0, *chance.choice(list(places(value))))
    for step in way:
        holder = holder[step]
    draw = chance.random()
    if isinstance(holder[key], str) and draw < 0.5:
        holder[key] = spoilt_text(holder[key], chance)
    elif way and draw > 0.85:
        del holder[key]
    elif way and draw > 0.8 and isinstance(holder, list):
        holder.append(holder[key])
    else:
        holder[key] = chance.choice(ODD)
    return whole[0]


def at_random(seed, functions, share):
    chance = random.Random(seed)

    def lie(function, arguments, value):
        if not value or function not in functions:
            return value
        if function == "probes.answer_all":  # their texts alone, since a misshapen answer gets nowhere
            return [
                {name: text(each) if name in ("stdout", "text") else each for name, each in a.items()} for a in value
            ]
        return spoilt(value, chance) if chance.random() < share else value

    def text(real):
        return spoilt_text(real, chance) if chance.random() < share else real

    return lie


def with_answers(arguments, value, answers):
    """What `probes.answer_all` returns, with other answers for the probes that name these paths."""
    probes = arguments.get("probes")
    return [answers.get(str(asked[-1]), real) for asked, real in zip(probes, value, strict=True)] if probes else value


def say(data):
    while data:
        data = data[os.write(1, data) :]


def marker():
    return sys.argv[1].upper().encode()


def without_end(piece, start=b""):
    say(start)
    while True:
        say(piece * (65536 // len(piece)))


def hang(start=b""):
    say(start)
    time.sleep(3600)


def serve(lie):
    """`lie(function, arguments, value)` gives another value, or bytes to be sent as they are."""
    program, *arguments = sys.argv[sys.argv.index("-c") + 1 :]
    sys.argv = ["-c", *arguments]
    loads, latest, pieces = json.loads, {}, []

    def overhear(*arguments, **options):
        request = loads(*arguments, **options)
        if isinstance(request, dict) and "function" in request:
            latest.update(request)
        return request

    def write(line):
        pieces.append((own := line[len(marker()) : -1]).removeprefix(b"+"))
        if own.startswith(b"+"):
            return
        line, answer = marker() + b"".join(pieces) + b"\n", loads(b"".join(pieces))
        pieces.clear()
        if "value" in answer:
            value = lie(f"{latest['module']}.{latest['function']}", latest["arguments"], answer["value"])
            line = marker() + (value if isinstance(value, bytes) else json.dumps({"value": value}).encode()) + b"\n"
        say(line)

    json.loads = overhear
    buffer = types.SimpleNamespace(write=write, flush=lambda: None)
    sys.stdout = types.SimpleNamespace(write=lambda text: say(text.encode()), flush=lambda: None, buffer=buffer)
    exec(program, {"__name__": "__main__"})
