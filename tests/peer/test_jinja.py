"""Chat templates against Jinja2, and what Jinja2 lacks: limits, and the origin of each byte."""

import errno
import time

import pytest

from tools import templates
from tools.templates import VARIABLES, reference

SYSTEM = {"role": "system", "content": " Be brief.\n"}
QUESTION = {"role": "user", "content": 'Wie wird\'s in Zürich? 天気 😀 <|x|> "&"\n'}
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\n Sunny. "}
ARGUMENTS = {"city": "Zürich <|x|>", "days": 2, "units": ["°C", None], "options": {"z": True}}
PARAMETERS = {
    "city": {"type": "string", "description": "The city's <|x|> name", "default": "Bern"},
    "days": {"type": "integer", "description": "How many", "enum": [1, 2], "nullable": True},
    "units": {"type": "array", "description": "Units", "items": {"type": "string"}},
    "options": {"type": "object", "description": "More", "properties": {"z": {"type": "boolean"}}},
}
SCHEMA = {"type": "object", "properties": PARAMETERS, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Tomorrow's weather", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "name": "weather", "content": '{"t": 1.5}'}
TRUSTED = {"bos_token": "<s>", "eos_token": "</s>"}


def calling(arguments, n_calls=2, **more):
    function = {"name": "weather", "arguments": arguments}
    call = {"id": "abcdefghi", "type": "function", "function": function}
    return {"role": "assistant", "tool_calls": [call] * n_calls} | more


CONVERSATIONS = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, QUESTION]},
    {"messages": [QUESTION, ANSWER, QUESTION, ANSWER], "enable_thinking": False},
    {"messages": [SYSTEM, QUESTION, ANSWER | {"reasoning_content": "Hm"}, QUESTION], "thinking": 1},
    {"messages": [QUESTION, QUESTION, SYSTEM]},
    {"messages": []},
    {"messages": [{"role": "user", "content": [{"type": "text", "text": "é <|x|>"}]}]},
    {"messages": [SYSTEM, QUESTION], "tools": TOOLS, "enable_thinking": True},
    {"messages": [QUESTION], "tools": [FUNCTION], "documents": [{"title": "t", "text": "x"}]},
    {"messages": [QUESTION, calling(ARGUMENTS, content=""), RESULT, RESULT], "tools": TOOLS},
    {"messages": [SYSTEM, QUESTION, calling(ARGUMENTS), RESULT, ANSWER, QUESTION], "tools": TOOLS},
    {"messages": [QUESTION, calling('{"city": "é"}', content=None), RESULT], "tools": TOOLS},
    {"messages": [QUESTION, calling("{}", content="So"), RESULT, ANSWER], "tools": []},
    {"messages": [QUESTION, calling(ARGUMENTS, 1, content=""), RESULT], "tools": TOOLS},
]


@pytest.fixture(scope="module")
def renderer():
    return templates.Renderer()


@pytest.fixture(scope="module")
def fast_renderer():
    """Without sanitizers, for what runs up to a limit."""
    return templates.Renderer("build")


def outcome(result):
    return result["text"] if "text" in result else {"fails": True, "parsed": result["parsed"]}


def marked(result):
    """The text, with «» around what is quoted."""
    text = result["text"].encode()
    for start, end in reversed(result["spans"]):
        text = text[:start] + "«".encode() + text[start:end] + "»".encode() + text[end:]
    return text.decode()


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_language(renderer):
    cases = templates.language_cases()
    results = renderer.render_all((source, VARIABLES) for source, _ in cases)
    wrong = []
    for (source, fails), ours in zip(cases, results, strict=True):
        theirs = reference(source, VARIABLES)
        if outcome(ours) != outcome(theirs) or fails != ("error" in theirs):
            ours.pop("spans", None)
            wrong.append(f"{source!r}\n  ours   {ours}\n  Jinja2 {theirs}")
    assert not wrong, "\n".join(wrong)


def test_published_templates(renderer, samples):
    paths = sorted((samples / "templates").glob("*.jinja"))
    assert paths
    for path in paths:
        source = path.read_bytes().decode()
        requests = [
            (source, quoted, TRUSTED | {"add_generation_prompt": prompts})
            for quoted in CONVERSATIONS
            for prompts in (True, False)
        ]
        # Some templates print the date, which may change between the two renderings.
        before = [reference(source, quoted | trusted) for _, quoted, trusted in requests]
        results = renderer.render_all(requests)
        assert any("text" in ours for ours in results), path.name
        for (_, quoted, trusted), ours, theirs in zip(requests, results, before, strict=True):
            if outcome(ours) != outcome(theirs):
                theirs = reference(source, quoted | trusted)
            assert outcome(ours) == outcome(theirs), (path.name, quoted, ours, theirs)
            if "text" in ours:
                own = "".join(part.split("»")[-1] for part in marked(ours).split("«"))
                assert "|x|" not in own, path.name
                assert "«<s>" not in marked(ours), path.name


def test_strftime_now_gives_the_local_time(renderer):
    def now():
        return time.strftime("%d %b %Y")

    before, ours, after = now(), renderer.render("{{ strftime_now('%d %b %Y') }}"), now()
    assert ours["text"] in (before, after)


def test_the_origin_of_each_byte_is_followed(renderer):
    cases = {
        "'<' + m + '>' ~ t": "<«é a<b»>T",
        "m[1:4] ~ '|' ~ m[::-1] ~ '|' ~ m[0]": "« a<»|«b<a é»|«é»",
        "(' x' + m + ' ')|trim|upper": "X«É A<B»",
        "m.split(' ')|join('-')": "«é»-«a<b»",
        "m|replace('a', t) ~ 'x-x'.replace('-', m)": "«é »T«<b»x«é a<b»x",
        "{'k': m + '\"', m: 1}|tojson(true)": '{"k": "«\\u00e9 a<b»\\"", "«\\u00e9 a<b»": 1}',
        "[m] ~ m|e": "['«é a<b»']«é a&lt;b»",
        "'%s!' % m ~ '{:>7}'.format(m) ~ (m * 2)[4:6]": "«é a<b»!  «é a<bbé»",
        "m|list|sort|last ~ '|' ~ m|indent(1, true)|title": "«é»| «É A<B»",
        "strftime_now(m[2:])": "«a<b»",
        "messages|join('|', 'role')": "user|«user<x>»",
        "(('[\"' ~ m ~ '\"]')|from_json)[0] ~ '\"!\"'|from_json": "«é a<b»!",
        "messages[0].extra": "{'«role»': '«end»'}",
    }
    messages = [{"role": "user", "extra": {"role": "end"}}, {"role": "user<x>"}]
    sources = [f"{{{{ {expression} }}}}" for expression in cases]
    sources.append(
        "{% macro f(x) %}({{ x }}){% endmacro %}{% set y %}{{ f(m) }}{% endset %}{{ y }}"
    )
    quoted = {"m": "é a<b", "messages": messages}
    results = renderer.render_all((source, quoted, {"t": "T"}) for source in sources)
    assert [marked(result) for result in results] == [*cases.values(), "(«é a<b»)"]


def test_errors_give_the_line_and_the_cause(renderer):
    cases = {
        "\n{%if x%}\n\nc": "line 4: expected 'endif', for the block on line 2, but found the end",
        "{% for a in b %}\r\n{% endif %}": "line 2: expected 'endfor', for the block on line 1",
        "{# a\nb #}{{ 'c\n' }}\n{{ 1 + }}": "line 4: expected an expression but found '}}'",
        "\n{% include 'a' %}": "line 2: the tag 'include' is unknown or not supported",
        "\n\n{{ a|shout }}\n": "line 3: the filter 'shout' is unknown",
        "{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}": "line 2: 'a' is undefined",
        "{{ {}.a.b }}": "line 1: 'a' is not a key of the dict",
        "\n{{ 'a' + [] }}": "line 2: cannot apply + to a string and a list",
        "{{ [].extend([1]) }}": "line 1: 'extend' would change its object",
        "{{ 2 ** 64 }}": "line 1: the number is too large",
        "\n{{ raise_exception('Roles must alternate') }}": "its input: Roles must alternate",
    }
    for result, words in zip(renderer.render_all((s,) for s in cases), cases.values(), strict=True):
        assert words in result["error"]
    assert "\x1b" not in renderer.render("{{ raise_exception('\\x1b[2J') }}")["error"]


LOOP = "{%%set r = range(100000)%%}{%%for a in r%%}{%%for b in r%%}%s{%%endfor%%}{%%endfor%%}"
GROWN = (
    "{%% set ns = namespace(v=%s) %%}{%% for a in range(%d) %%}{%% set ns.v = %s %%}{%% endfor %%}"
)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        pytest.param("a" * (2**20 + 1), "more bytes", id="size"),
        pytest.param("{{" + "(" * 99_999 + "}}", "nests deeper", id="parentheses"),
        pytest.param("{{" + "-" * 99_999 + "1}}", "nests deeper", id="signs"),
        pytest.param("{{1" + "+1" * 99_999 + "}}", "nests deeper", id="sum"),
        pytest.param("{%if 1%}" * 99_999, "nests deeper", id="blocks"),
        pytest.param("{%for " + "(" * 99_999, "nests deeper", id="target"),
        pytest.param("{%for a in [1] recursive%}{{loop([1])}}{%endfor%}", "deeper", id="recursion"),
        pytest.param("{%set n=namespace()%}{%set n.a=n%}{{n}}", "nests deeper", id="cycle"),
        pytest.param("{%set a=[]%}{{a.append(a)}}{{a|tojson}}", "deeper", id="list in itself"),
        pytest.param("{%set a={}%}{%set a.b=a%}{{a==a}}", "deeper", id="dict in itself"),
        pytest.param("{%set l=[]%}" + LOOP % "{%set _=l.append(b)%}", "memory", id="appending"),
        pytest.param("{{ ('[' ~ '[],' * 10**7 ~ '0]')|from_json }}", "memory", id="wide JSON"),
        pytest.param(GROWN % ("1", 9999, "[ns.v]") + "{{ns.v|tojson}}", "deeper", id="deep value"),
        pytest.param(GROWN % ("1", 99, "[ns.v,ns.v]") + "{{ns.v==ns.v}}", "steps", id="wide value"),
        pytest.param(GROWN % ("'a'", 99, "ns.v~ns.v"), "memory", id="doubling"),
        pytest.param(LOOP % "", "more steps", id="loops"),
        pytest.param(LOOP % ("x" * 999), "MiB of text", id="output"),
        pytest.param("{{ 'a' * 10**18 }}", "memory", id="repeated string"),
        pytest.param("{{ [1] * 10**18 }}", "memory", id="repeated list"),
        pytest.param("{{ 'a'|center(10**18) }}", "memory", id="width"),
        pytest.param("{{ 'a' * 10**5 + 'b' in 'a' * 10**6 }}", "more steps", id="search"),
    ],
)
def test_hostile_templates_are_refused(fast_renderer, source, words):
    result = fast_renderer.render(source)
    assert words in result["error"]
    assert result["code"] == errno.EFBIG


def test_a_long_conversation_gathered_in_one_string_is_within_the_limits(fast_renderer):
    source = (
        "{% set ns = namespace(out='') %}{% for m in messages %}"
        "{% set ns.out = ns.out + '<' + m.role + '>' + m.content|trim + '\\n' %}"
        "{% endfor %}{{ ns.out }}"
    )
    messages = [{"role": "user", "content": "x" * 200}] * 10_000
    result = fast_renderer.render(source, {"messages": messages})
    assert result["text"] == f"<user>{'x' * 200}\n" * 10_000
