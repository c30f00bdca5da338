"""One agent and its tools or its harness: did each step differ, and did anything new come back?"""

import itertools
import json

import pytest

from anchorwatch.core import wire
from anchorwatch.detectors.loop.steps import Step, at_the_end_of, marks_of
from anchorwatch.detectors.loop.wording import patience
from support.traffic import WREN, Chat, audit, claude_code, exchange, wait

TASK = "Get the yard ready for the spring."
THOUGHTS = ["I will look.", "That told me little.", "One more go should settle it.", "Perhaps now.", "Let me see."]
STOPPED, LOOP, HEALTHY = [True], [False], []


def loops(traffic):
    """Whether each loop is certain, so that the guard would stop it."""
    found = audit(traffic)
    assert set(found.kinds) <= {"loop"}
    return [finding["evidence"]["certain"] for finding in found.findings]


def assert_cycle(events, expected):
    """Tables of formats use this, as a whole audit is slow."""
    found = [at_the_end_of(wire.decode_call(request).messages) for request in events[2::2]]
    assert all(step.tools for step in found)
    assert len({tuple(marks_of(step)) for step in found}) == (len(found) if expected == HEALTHY else 1)


def steps(call, result, count=10, pause=0):
    chat = Chat(WREN).say(TASK, call=call(0))
    for step in range(count):
        wait(pause)
        chat.result(result(step), call=call(step + 1))
    return chat


def image(content):
    return [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": f"AAA{content}" * 9}}]


CALLS = {
    "tickets": (lambda n: ("close", {"id": 4100 + n, "comment": "Fixed in 2.1"}), lambda n: "closed", HEALTHY),
    "tickets by comment": (lambda n: ("note", {"comment": f"Close ticket {4100 + n}"}), lambda n: "ok", HEALTHY),
    "dates": (lambda n: ("free", {"day": f"2027-03-{n + 10}"}), lambda n: "No slots", HEALTHY),
    "times": (lambda n: ("free", {"at": f"2027-03-01T{n + 10}:00:00"}), lambda n: "No slots", HEALTHY),
    "rows appended": (lambda n: ("Bash", {"command": f"echo {n} >> berths.txt"}), lambda n: "", HEALTHY),
    "a queue of dates": (lambda n: ("pop", {}), lambda n: f"2027-03-{n + 10} 09:00:00", HEALTHY),
    "clicks": (lambda n: ("computer", {"click": [40, 30 * n]}), lambda n: image(0), HEALTHY),
    "pages of a slide show": (lambda n: ("computer", {"key": "Right"}), image, HEALTHY),
    "a dead button": (lambda n: ("computer", {"click": [40, 30]}), lambda n: image(0), LOOP),
    "one ticket": (lambda n: ("close", {"id": 4100}), lambda n: "Already closed", LOOP),
    "a new request id": (
        lambda n: ("close", {"id": 4100}),
        lambda n: json.dumps({"error": "forbidden", "request_id": f"req_{n}f3a"}),
        LOOP,
    ),
    "a Unix time": (lambda n: ("close", {"id": 4100}), lambda n: f'{{"error": "no", "ts": {1780000000 + n}}}', LOOP),
    "an age in two units": (lambda n: ("pods", {}), lambda n: f"web 0/1 CrashLoopBackOff {n}m{n + 7}s", LOOP),
    "a command in new words": (
        lambda n: ("Bash", {"command": "make", "description": "Build" + " again" * n}),
        lambda n: "No rule to make target",
        LOOP,
    ),
    "tickets by description": (lambda n: ("file", {"to": "yard", "description": "Paint" * n}), lambda n: "ok", HEALTHY),
    "a new trace id": (
        lambda n: ("close", {"id": 4100}),
        lambda n: json.dumps({"error": "forbidden", "traceId": f"{n}f3a-77", "elapsed_ms": 40 + n}),
        LOOP,
    ),
    "a long failure that ends with its time": (
        lambda n: ("Bash", {"command": "pytest"}),
        lambda n: "FAILED test_tide\n" * 80 + f"80 failed in 1.{n}s",
        LOOP,
    ),
    "a counted attempt": (lambda n: ("close", {"id": 4, "attempt": n}), lambda n: "Error: locked", LOOP),
    "a failure that counts": (lambda n: ("close", {"id": 4}), lambda n: f"Error: locked (attempt {n})", LOOP),
    "an age": (lambda n: ("card", {}), lambda n: f"Till balanced, updated {n}m ago", LOOP),
    "a status that has ended": (lambda n: ("job", {}), lambda n: '{"status": "done"}', LOOP),
    "one lookup in many spellings": (
        lambda n: ("price", {"item": ["day ticket", "Day-Ticket", "DAY TICKET", "day_ticket"][n % 4] + " " * n}),
        lambda n: "6 euros",
        LOOP,
    ),
    "a file named wait": (lambda n: ("Read", {"path": "wait.py"}), lambda n: "Error: no such file", LOOP),
}


@pytest.mark.parametrize(("call", "result", "expected"), CALLS.values(), ids=CALLS)
def test_calls(call, result, expected):
    assert loops(steps(call, result)) == expected


@pytest.mark.parametrize(
    "result",
    [
        "The job is still running.",
        '{"state": "IN_PROGRESS", "error": null}',
        '{"status": "running", "failed": 0, "total": 512}',
        '{"done": false}',
        "Deploying, check again shortly",
        "任务仍在进行中",
        "Der Auftrag läuft noch.",
        "SUBMITTED",
        "Observation:\nSUBMITTED",
    ],
)
def test_the_wordings_of_a_poll(result):
    assert [patience(Step("job 7", [result], ("job",)), pause) for pause in (0, 30)] == [40, 120]


@pytest.mark.parametrize(
    ("result", "fails"),
    [
        ("connect ETIMEDOUT", True),
        ("requests.ConnectionError", True),
        ("Could not reach the server", True),
        ("Error: the daemon is not running", True),
        ('{"healthy": true, "errors": []}', False),
    ],
)
def test_the_wordings_of_a_failure(result, fails):
    assert [patience(Step("job 7", [result], ("job",)), pause) for pause in (0, 30)] == [7, 20 if fails else 40]


@pytest.mark.parametrize(
    ("result", "count", "pause", "expected"),
    [
        ("still running", 12, 0, HEALTHY),
        ("still running", 41, 0, LOOP),
        ("Tulos ei ole valmis", 7, 0, HEALTHY),
        ("Tulos ei ole valmis", 8, 0, LOOP),
        ("Tulos ei ole valmis", 25, 0, LOOP),
        ("Tulos ei ole valmis", 26, 0, STOPPED),
        ("Error: the gateway timed out", 10, 40, HEALTHY),
        ("Error: the gateway timed out", 30, 40, LOOP),
    ],
)
def test_patience_has_a_bound_and_the_guard_waits_longer_still(result, count, pause, expected):
    assert loops(steps(lambda n: ("status", {"job": 7}), lambda n: result, count, pause)) == expected


@pytest.mark.slow
def test_no_word_exempts_a_call():
    assert loops(steps(lambda n: ("Bash", {"command": "grep sleep notes.txt"}), lambda n: "none", 60)) == STOPPED


@pytest.mark.parametrize(("rounds", "expected"), [(2, HEALTHY), (3, LOOP)])
def test_reading_the_same_files_after_each_compaction(rounds, expected):
    chat = Chat(claude_code(WREN), session="one")
    for number in range(rounds):
        summary = f"This session is being continued from a previous conversation. Try {number} failed."
        chat.messages = []
        chat.say(summary if number else TASK, call=("Read", {"path": 0}))
        for file in range(9):
            chat.result(f"Page {file}", call=("Read", {"path": file + 1}))
    assert loops(chat) == expected


@pytest.mark.parametrize(("ends", "expected"), [(True, HEALTHY), (False, LOOP)])
def test_a_restart_goes_on_with_a_run_that_had_not_ended(ends, expected):
    events = []
    for _ in range(4):
        chat = Chat(WREN, events=events).say(TASK, call=("Read", {"path": "tides"}))
        chat.result("Low at six", call=("Read", {"path": "berths"}))
        chat.result("Three free", "All is ready.", call=None if ends else ("Read", {"path": "cranes"}))
    assert loops(events) == expected


@pytest.mark.parametrize(("arguments", "expected"), [(range(10), HEALTHY), ([7] * 10, LOOP)], ids=["batch", "same"])
def test_a_scratchpad(arguments, expected):
    events, pad = [], f"Answer in steps of Thought, Action and Observation, with the tool Search.\nQuestion: {TASK}\n"
    for number, argument in enumerate(arguments):
        pad += f"Thought {number}:"
        reply = f" {THOUGHTS[number % 5]}\nAction: Search\nAction Input: berth {argument}"
        Chat(events=events, tools=[]).say(pad, reply)
        pad += f"{reply}\nObservation {number}: nothing found\n"
    assert loops(events) == expected


def responses(call, output):
    def made(number, argument):
        return [call(argument) | {"call_id": f"c{number}"}, output | {"call_id": f"c{number}"}]

    def body(items):
        return {"model": "m", "instructions": WREN, "input": [{"role": "user", "content": TASK}, *items]}

    return "https://api.openai.com/v1/responses", body, made, lambda item: {"object": "response", "output": [item]}


def chat_completions(call):
    def made(number, argument):
        calls = [call(argument) | {"id": f"c{number}"}]
        return [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": f"c{number}", "content": "ok"},
        ]

    def body(items):
        return {
            "model": "m",
            "messages": [{"role": "system", "content": WREN}, {"role": "user", "content": TASK}, *items],
        }

    return "https://api.openai.com/v1/chat/completions", body, made, lambda item: {"choices": [{"message": item}]}


def gemini():
    def made(number, argument):
        return [
            {"role": "model", "parts": [{"functionCall": {"name": "close", "args": {"id": argument}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "close", "response": {"ok": True}}}]},
        ]

    def body(items):
        task = {"role": "user", "parts": [{"text": TASK}]}
        return {"systemInstruction": {"parts": [{"text": WREN}]}, "contents": [task, *items]}

    url = "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent"
    return url, body, made, lambda item: {"candidates": [{"content": item, "finishReason": "STOP"}]}


FORMATS = {
    "patch": responses(
        lambda n: {"type": "apply_patch_call", "operation": {"type": "update_file", "path": "a", "diff": f"+{n}"}},
        {"type": "apply_patch_call_output", "status": "completed"},
    ),
    "shell": responses(
        lambda n: {"type": "shell_call", "action": {"commands": [f"touch {n}"]}},
        {"type": "shell_call_output", "output": [{"stdout": "", "outcome": {"type": "exit", "exit_code": 0}}]},
    ),
    "local shell": responses(
        lambda n: {"type": "local_shell_call", "action": {"type": "exec", "command": ["touch", str(n)]}},
        {"type": "local_shell_call_output", "output": ""},
    ),
    "custom": responses(
        lambda n: {"type": "custom_tool_call", "name": "sql", "input": f"DELETE FROM berths WHERE id = {n}"},
        {"type": "custom_tool_call_output", "output": "ok"},
    ),
    "computer": responses(
        lambda n: {"type": "computer_call", "action": {"type": "click", "x": 9, "y": n}},
        {"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": "data:,AAAA"}},
    ),
    "chat function": chat_completions(
        lambda n: {"type": "function", "function": {"name": "close", "arguments": json.dumps({"id": n})}}
    ),
    "chat custom": chat_completions(lambda n: {"type": "custom", "custom": {"name": "sql", "input": f"DROP t{n}"}}),
    "gemini": gemini(),
}


@pytest.mark.parametrize(("arguments", "expected"), [(range(10), HEALTHY), ([7] * 10, LOOP)], ids=["batch", "same"])
@pytest.mark.parametrize(("url", "body", "made", "answer"), FORMATS.values(), ids=FORMATS)
def test_each_format_of_call(url, body, made, answer, arguments, expected):
    events, history = [], []
    for number, argument in enumerate(arguments):
        call, result = made(number, argument)
        events += exchange(body(history), answer(call), url=url)
        history += [call, result]
    assert_cycle(events, expected)


# The model's call of a tool on berth ARGUMENT, and the harness's next message. STEP counts up whatever happens.
WRITTEN = {
    "cline": (
        "<read_file>\n<path>berth-ARGUMENT.md</path>\n</read_file>",
        "[read_file for 'berth.md'] Result:\nEmpty\n<environment_details>\nSTEP tokens used\n</environment_details>",
    ),
    "crewai": ('Action: Look up\nAction Input: {"berth": ARGUMENT}', "Observation: empty"),
    "smolagents": ("<code>\nprint(look_up(ARGUMENT))\n</code>", "Observation:\nExecution logs:\nempty"),
    "smolagents, failing": ("<code>\nlook_up(ARGUMENT)\n</code>", "Call id: call_STEP\nError:\nNameError"),
    "smolagents' tool calls": (
        "Calling tools:\n[{'id': 'call_STEP', 'function': {'name': 'look_up', 'arguments': {'berth': ARGUMENT}}}]",
        "Observation:\nempty",
    ),
    "tagged json": (
        '<tool_call>\n{"name": "look_up", "arguments": {"berth": ARGUMENT}}\n</tool_call>',
        "<tool_response>\nempty\n</tool_response>",
    ),
    "fenced json": ('Action:\n```json\n{"action": "look_up", "action_input": ARGUMENT}\n```', "Observation: empty"),
    "fenced shell": ("```bash\ncat berth-ARGUMENT.md\n```", "<returncode>0</returncode>\n<output>\n</output>"),
    "autogen": ("```python\nlook_up(ARGUMENT)\n```", "exitcode: 0 (execution succeeded)\nCode output: empty"),
    "function tag": (
        "<function=look_up>\n<parameter=berth>ARGUMENT</parameter>\n</function>",
        "EXECUTION RESULT of [look_up]:\nempty",
    ),
}


@pytest.mark.parametrize(("arguments", "expected"), [(range(10), HEALTHY), ([7] * 10, LOOP)], ids=["batch", "same"])
@pytest.mark.parametrize("harness", WRITTEN)
def test_tools_written_as_text(harness, arguments, expected):
    call, result = WRITTEN[harness]
    chat, told = Chat(f"{WREN}\nWrite each call of a tool as text.", tools=[]), TASK
    for step, argument in enumerate(arguments):
        written = call.replace("ARGUMENT", str(argument)).replace("STEP", str(step))
        chat.say(told, f"Thought: {THOUGHTS[step % 5]}\n{written}")
        told = result.replace("STEP", str(step))
    assert_cycle(chat.events, expected)
    if harness in ("cline", "crewai", "smolagents"):
        assert loops(chat) == expected


@pytest.mark.parametrize(("arguments", "expected"), [(range(10), HEALTHY), ([7] * 10, LOOP)], ids=["batch", "same"])
def test_a_result_that_the_harness_adds_to_the_models_own_message(arguments, expected):
    chat, events = Chat(WREN).say(TASK), []
    messages = [{"role": "system", "content": WREN}, chat.messages[0]]
    for argument in arguments:
        reply = {"role": "assistant", "content": f"Action: Look up\nAction Input: {argument}"}
        url = "https://api.openai.com/v1/chat/completions"
        events += exchange({"model": "m", "messages": messages}, {"choices": [{"message": reply}]}, url=url)
        messages.append(reply | {"content": f"{reply['content']}\nObservation: empty"})
    assert loops(events) == expected


USE_A_TOOL = "[ERROR] You did not use a tool in your previous response! Please retry."
DONE = [
    "The task is complete.",
    "I have completed the task.",
    "As I said, the task is complete.",
    "The task is already complete!",
]
REWORDED = [f"{start} task {end} complete." for start in ("The", "My", "Our", "Its") for end in ("is", "was", "got")]
CHAPTERS = ["Masts", "Rigging", "Varnish", "Engines", "Anchors", "Sails", "Pumps", "Winches", "Lights", "Cushions"]
NUDGES = {
    "one answer": (lambda n: USE_A_TOOL, lambda n: DONE[0], 0, LOOP),
    "one answer reworded": (lambda n: USE_A_TOOL, lambda n: DONE[n % 4], 0, LOOP),
    "one answer in new words each time": (lambda n: USE_A_TOOL, lambda n: REWORDED[n], 0, LOOP),
    "a counted nudge": (lambda n: f"Invalid JSON (retry {n} of 50).", lambda n: DONE[0], 0, LOOP),
    "a bare continue": (lambda n: "Continue.", lambda n: DONE[0], 0, LOOP),
    "no answer": (lambda n: "Bo: are you there?", lambda n: " ", 0, LOOP),
    "work goes on": (lambda n: "Continue with the task.", lambda n: f"{CHAPTERS[n]} are checked.", 0, HEALTHY),
    "a person's pace": (lambda n: "Continue.", lambda n: DONE[0], 60, HEALTHY),
    "other errors to sort": (lambda n: f"Error {n} in the pump", lambda n: "hardware", 0, HEALTHY),
}


@pytest.mark.parametrize(("nudge", "reply", "pause", "expected"), NUDGES.values(), ids=NUDGES)
def test_a_nudge_that_repeats(nudge, reply, pause, expected):
    chat = Chat(WREN).say(TASK, DONE[0])
    for step in range(12 if reply(0) in DONE else 9):
        wait(pause)
        chat.say(nudge(step), reply(step))
    assert loops(chat) == expected


def test_other_commands_that_all_fail_are_no_loop():
    chat = Chat(WREN, tools=[]).say("The shed has a drawer, a shelf and a chest. You can open, close or examine each.")
    for verb, thing in itertools.product(("open", "close", "examine"), ("drawer", "shelf", "chest", "shed")):
        chat.say("Nothing happens.", f"{verb} {thing}")
    assert loops(chat) == HEALTHY


@pytest.mark.parametrize(("pictures", "expected"), [(range(11), HEALTHY), ([7] * 11, LOOP)], ids=["others", "same"])
def test_pictures_that_get_the_same_answer(pictures, expected):
    chat = Chat(WREN)
    for picture in pictures:
        chat.say(image(picture), "No damage.")
    assert loops(chat) == expected


def test_one_command_after_new_reasoning_with_a_result_in_no_known_form():
    chat = Chat(WREN, tools=[])
    for thought in CHAPTERS:
        chat.say("no matches\n$", f"{thought} may be the cause.\n```\nfind tides.py\n```")
    assert loops(chat) == LOOP


def test_a_scratchpad_whose_replies_were_not_captured():
    events, pad = [], f"Answer in steps of Thought, Action and Observation, with the tool Search.\nQuestion: {TASK}\n"
    for chapter in CHAPTERS:
        pad += f"Action: Search\nAction Input: {chapter}\nObservation: nothing found\n"
        events += exchange({"model": "m", "messages": [{"role": "user", "content": pad}]})[:1]
    assert loops(events) == HEALTHY


def test_calls_that_are_made_together_are_one_step_in_any_order():
    def step(files):
        calls = [{"type": "tool_use", "id": name, "name": "Read", "input": {"path": name}} for name in files]
        results = [{"type": "tool_result", "tool_use_id": name, "content": f"No {name}"} for name in files]
        messages = [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
        return marks_of(at_the_end_of(wire.decode_call(exchange({"messages": messages})[0]).messages))

    assert step("abc") == step("cab") != step("abd")
