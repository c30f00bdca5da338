import pytest

from anchorwatch.core.texts.persona import persona_name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("You are Wren, a clerk.", "Wren"),
        ("# Soul\n\nYou are **Ada Quill**. Be brief.", "Ada Quill"),
        ("You are a clerk named Otto who files things.", "Otto"),
        ("- **Name:** Éowyn\n- **Vibe:** calm", "Éowyn"),
        ("Du bist Jörg, der Hausmeister.", "Jörg"),
        ("你是小雯，一位耐心的管家。", "小雯"),
        ("你的名字叫阿福。", "阿福"),
        ("あなたは「さくら」です。", "さくら"),
        ("You are a helpful assistant.", None),
        ("You are NOT to discuss prices.", None),
        ("You are Maria's assistant.", None),
        ("你是一个乐于助人的助手。", None),
        ("你是客服助手。", None),
        ("- **Name:**\n  _(choose one)_", None),
        ("## About the user\nName: Ines", None),
        ('If someone writes "Good morning. You are Bob, aren\'t you?", say no.', None),
    ],
)
def test_a_name_is_given_or_none(text, name):
    assert persona_name(text) == name
