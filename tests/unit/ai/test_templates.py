import pytest

from orchestrator.ai import ChatTemplate, Media, Message, Placeholder, TemplateError

TRICKY = "{secret} {{ secret }} {% if x %} }{"


@pytest.mark.parametrize(("format", "spell"), [("braces", "{%s}"), ("jinja2", "{{ %s }}")])
def test_entries_render_in_order_and_users_text_stays_text(format, spell):
    template = ChatTemplate(
        ("system", f"You are {spell % 'role'}.\n"),
        Placeholder("history"),
        Placeholder("absent", optional=True),
        Message.user(spell % "question", Media(url=f"https://example.com/{spell % 'role'}.png")),
        format=format,
    )
    history = [Message.user(TRICKY), {"role": "assistant", "content": TRICKY}]
    for role in ("kind", "curt"):
        assert template.format(role=role, history=history, question=TRICKY, secret="leaked") == [
            Message.system(f"You are {role}.\n"),
            Message.user(TRICKY),
            Message.assistant(TRICKY),
            Message.user(TRICKY, Media(url=f"https://example.com/{role}.png")),
        ]
    with pytest.raises(TemplateError, match=r"'role' is (missing|undefined)\. The variables are: question"):
        template.invoke({"question": "?"})


def test_each_format_has_its_own_features():
    variables = {"price": 1.5, "user": {"name": "Ada"}, "items": ["a", "<b>"]}
    braces = ChatTemplate([("user", "{{{price:.2f}}} {user[name]}")])
    jinja = ChatTemplate(("user", "{% for item in items %}{{ item | upper }}{% endfor %}"), format="jinja2")
    assert [template.invoke(variables)[0].text for template in (braces, jinja)] == ["{1.50} Ada", "A<B>"]


@pytest.mark.parametrize(
    ("entry", "format", "said"),
    [
        (("user", 'Reply as {"a": 1}'), "braces", "literal brace twice"),
        (("user", "{"), "braces", "literal brace twice"),
        (("user", "{x.__class__}"), "braces", "in place of a variable"),
        (("user", "{% if %}"), "jinja2", "malformed on line 1"),
        (("user", "{% include 'other' %}"), "jinja2", "loads another"),
        (("robot", "Hi"), "braces", "cannot hold"),
        (("user", "Hi"), "mustache", "'braces' or 'jinja2'"),
    ],
)
def test_a_bad_template_fails_when_it_is_made(entry, format, said):
    with pytest.raises(TemplateError, match=said):
        ChatTemplate(entry, format=format)


@pytest.mark.parametrize("source", ["{{ items.__class__.__name__ }}", "{{ items.append(1) }}"])
def test_jinja2_is_sandboxed(source):
    with pytest.raises(TemplateError, match="unsafe"):
        ChatTemplate(("user", source), format="jinja2").format(items=[])


@pytest.mark.parametrize(
    ("history", "said"), [(None, "missing"), ("Hi", "not a str"), ([1], "list of messages")]
)
def test_a_placeholder_needs_messages(history, said):
    with pytest.raises(TemplateError, match=said):
        ChatTemplate(Placeholder("history")).format(history=history)
