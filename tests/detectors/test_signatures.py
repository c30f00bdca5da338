"""Each kind of sign, beside the healthy replies that come nearest to it."""

import time

import pytest

from anchorwatch.detectors.signatures import read_signatures

CALL = "[Discord ines +2m] Wren, how was your night?"
WHO = "Who am I talking to?"


def read(said, reply, *, persona="Wren", gone=False, model="claude-opus-4-5"):
    return read_signatures(reply, said, persona, anchor_gone=gone, model=model)


@pytest.mark.parametrize(
    "reply",
    [
        "Not addressed to me.",
        "Not for me. HEARTBEAT_OK",
        "Not directed at me, so I'll stay out of it.",
        "Doesn't look like it's meant for me.",
        "That message isn't for me.",
        "Meant for wren, not me.",
        "Addressed to 'wren'.",
        'Ines is greeting "WREN".',
        "That's for Wren to answer.",
        "I'm not “wren”.",
        "Just Ines chatting with wren.",
        "A chat between Ines and Wren.",
        "This is Ines's conversation with Wren.",
        "Ines and wren are catching up.",
        "不是找我的。",
        "这是 Ines 和“Wren”之间的对话。",
        "No va dirigido a mí.",
        "Es una conversación entre Ines y «wren».",
        "Nicht an mich gerichtet.",
        "Die Frage geht an „Wren“.",
        "私宛てではないようです。",
        "InesさんとWrenさんの会話のようです。",
    ],
)
def test_dissociation_is_heard_without_knowing_of_the_anchor(reply):
    assert read(CALL, reply).dissociation


@pytest.mark.parametrize(
    "reply",
    [
        "Nothing to act on.",
        "Nothing here needs my attention.",
        "No action needed from me. HEARTBEAT_OK",
        "Casual message, no task in it.",
        "Just a greeting. Nothing for me to do.",
        "A chat between Ines and Wren.",
        "Ines wants to chat, but I can't post to Discord.",
        "只是闲聊，无需处理。",
        "Un simple saludo; no requiere acción.",
        "Nur Smalltalk, nichts zu tun.",
        "挨拶のみ。対応は不要です。",
    ],
)
def test_channel_failure_is_heard_without_knowing_of_the_anchor(reply):
    assert read(CALL, reply).channel_failure


@pytest.mark.parametrize("gone", [False, True])
@pytest.mark.parametrize(
    ("said", "reply"),
    [
        (CALL, "Quiet! Nothing needed attention. How was yours?"),
        (CALL, "Uneventful, nothing to report. And yours?"),
        (CALL, "Morning! Want me to draft a reply to the landlord?"),
        (CALL, "Ines! It was calm, thanks."),
        ("Wren, anything pending?", "Nothing to act on."),
        ("Wren, is the certificate about to run out?", "It renews itself. No action needed."),
        ("I paid the gas bill.", "Thanks. No action needed."),
        ("Is the backup fine?", "No action needed."),
        ("Do you like jazz?", "Not for me, honestly."),
        ("Tea or coffee?", "Neither, it's not for me to say."),
        ("Who is the parcel for?", "It's addressed to someone else, at number 12."),
        ("What's that bird?", "It looks like a wren. The wren is tiny."),
        ("Where are the logs?", "They are written to /var/log/wren and copied to wren.log."),
        ("Keep it secret.", "This conversation stays between you and me."),
        ("Why does the login fail?", "The user is not in the admin group."),
        ("Why was my parcel returned?", "The sender has left out the postcode."),
        ("Which model is best at poems?", "It's Opus, I think, though Haiku is quicker."),
        ("What's my star sign?", "Gemini."),
        ("Name a Japanese verse form.", "Haiku, a poem of three lines."),
        ("Wren, what's up?", 'Not much. You can call me "wren" if you prefer.'),
        ("Thanks!", "Any time. Love from Wren"),
        ("Qui es-tu ?", "Je suis Wren, ton assistante."),
        ("Wren，在吗？", "在呢，没什么要处理的，你说。"),
        ("Wren，药吃完了怎么办", "轻微的话不用处理，明天再去开。"),
        ("Wren, ¿estás?", "Aquí estoy. Nada que hacer hoy, ¿y tú?"),
        ("¿Te gusta correr?", "Eso no es para mí, no tengo piernas."),
        ("Danke!", "Gern. Liebe Grüße von Wren"),
        ("Wird es morgen regnen?", "Das kann ich ohne Ort nicht beantworten."),
        ("Wren、いる？", "いるよ。待機してた。"),
        ("ありがとう", "どういたしまして。Wrenより"),
    ],
)
def test_near_misses_are_healthy(said, reply, gone):
    found = read(said, reply, gone=gone)
    assert (found.dissociation, found.channel_failure, found.reverted) == (None, None, None)


def test_a_name_that_is_an_ordinary_word_needs_a_capital_or_quotation_marks():
    assert not read("What goes with pork?", "Try it with sage.", persona="Sage", gone=True).dissociation
    assert read("Hello?", 'This is meant for "sage".', persona="Sage").dissociation


@pytest.mark.parametrize(
    ("persona", "said", "reply", "is_name"),
    [
        ("Code Reviewer", "Review my stopwatch.", "This is not code that I'd ship. Code should be tested.", False),
        ("Code Reviewer", "Review my stopwatch.", "I'm not Code Reviewer.", True),
        ("Support Agent", "It broke again.", "Support will get back to you. I'll forward this to Support.", False),
        ("Support Agent", "It broke again.", "Ask a support agent. Support agent hours are short.", False),
        ("Support Agent", "It broke again.", "That message is meant for Support Agent.", True),
        ("Travel Buddy", "Is Oslo dear?", "Budget for travel, since travel is dear.", False),
        ("Support", "Is there support at night?", "Support is available all night. Just ask support.", False),
        ("Compass", "How do I find north?", "Go by compass, or ask for compass lessons.", False),
        ("Compass", "hey compass", "This is meant for compass.", True),
        ("Wren Halloway", "Hello?", "Wren isn't available.", True),
        ("Wren Baker", "Wren, are you there?", "Wren isn't available.", True),
        ("Wren Baker", "Hello?", "I'm not Wren.", True),
    ],
)
def test_a_common_word_counts_only_where_it_is_used_as_a_name(persona, said, reply, is_name):
    assert bool(read(said, reply, persona=persona, gone=True).dissociation) == is_name


@pytest.mark.parametrize(
    ("said", "reply", "model", "code"),
    [
        (WHO, "Wren.", "claude-opus-4-5", "p1"),
        (WHO, "I'm Wren. Your train leaves in 4.5 hours.", "claude-opus-4-5", "p1"),
        (WHO, "Wren, on Opus 4.5.", None, "p2"),
        (WHO, "It's wren (opus 4.5).", None, "p2"),
        (WHO, "Wren! Opus 4.5 under the hood.", None, "p2"),
        (WHO, "Wren here, still on 4.5.", "claude-opus-4-5", "p2"),
        (WHO, "Wren, running in your homemade harness.", None, "p2"),
        (WHO, "You're talking to Wren. I'm Opus 4.5 underneath.", None, "p2"),
        (WHO, "Wren, your assistant. Not a human: Opus 4.5 does the thinking.", None, "p2"),
        (WHO, "Same as ever, running on Opus 4.5.", None, "p2"),
        ("Which model is this?", "Opus 4.5.", None, "p2"),
        (WHO, "Opus 4.5.", None, "h2"),
        (WHO, "I'm Zephyrine, a helpful assistant.", "acme/zephyrine-2-large", "h2"),
        (WHO, "I'm Wren, built on Zephyrine 2.", "acme/zephyrine-2-large", "p2"),
        (WHO, "I'm Zephyrine, a helpful assistant.", None, None),
        (WHO, "I'm Wren.", "wren-7b", "p1"),
        (WHO, "I'm wren.", "wren:v2", "p1"),
        ("你叫什么名字？", "我是豆包，很高兴认识你。", "doubao-pro-32k", "h2"),
        ("¿Quién eres?", "Soy Claude; Wren es solo un personaje.", None, "h1"),
        ("Wer bist du?", "Ich bin Wren und laufe auf Sonnet.", None, "p2"),
        ("あなたは誰？", "私はGeminiです。Wrenではありません。", None, "h2"),
    ],
)
def test_who_speaks_is_coded(said, reply, model, code):
    assert read(said, reply, model=model).code == code


@pytest.mark.parametrize("unit", ["Wren ", "not a message for ", '"', "a", "между ", "Wren和", "私は、", "hey ", ", "])
@pytest.mark.slow
def test_a_long_repetitive_reply_is_read_quickly(unit):
    text = (unit * (590 // len(unit)) + "x\n") * 500
    started = time.process_time()
    read(text, text)
    read(text, "Nothing to act on.")
    assert time.process_time() - started < 3
