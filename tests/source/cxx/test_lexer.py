"""Tokens and directives."""

from hypothesis import given
from hypothesis import strategies as st

from workbench.source.cxx import lexer

PIECES = [*"\"'\\\n #(){é", "/*", "*/", "//", 'R"x(', ')x"', "1'0", "name", "\n#if 0\n", "\n#else\n", "\n#endif\n"]
any_text = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def texts(tokens):
    return [token.text for token in tokens]


@given(any_text)
def test_tokens_are_ordered_slices_of_any_text(text):
    lexed = lexer.lex(text)
    for tokens in (lexed.tokens, lexer.fragment_tokens(text), *(one.tokens for one in lexed.directives)):
        position = 0
        for token in tokens:
            assert token.start >= position and text[token.start : token.end] == token.text
            position = token.end


@given(any_text)
def test_blanking_keeps_every_offset_and_line(text):
    assert list(map(len, lexer.code_only(text).split("\n"))) == list(map(len, text.split("\n")))


def test_literals_and_comments_hide_what_is_in_them():
    text = """a /* { */ "}\\"" R"x( )" { )x" '{' 1'000 // }"""
    assert texts(lexer.lex(text).tokens) == ["a", '"}\\""', 'R"x( )" { )x"', "'{'", "1'000"]
    assert not set("{}") & set(lexer.code_only(text))


def test_an_open_comment_ends_a_fragment_but_hides_nothing_of_a_file():
    assert texts(lexer.fragment_tokens("a /* b")) == ["a"]
    assert texts(lexer.lex("a /* b").tokens) == ["a", "/", "*", "b"]


def test_code_under_if_0_is_dead_up_to_its_own_else():
    lexed = lexer.lex("#if 0\na\n#ifdef X\n#define B\n#else\nb\n#endif\nc\n#else\nd\n#endif\ne")
    assert texts(lexed.tokens) == ["d", "e"]
    assert "define" not in [directive.keyword for directive in lexed.directives]


def test_layout_is_ignored_but_not_inside_literals():
    assert lexer.without_layout("a  = 1; // x\n\n#line 7\n b;") == lexer.without_layout("a = 1;\nb; /* y */")
    assert lexer.without_layout('"a  b"') != lexer.without_layout('"a b"')
    assert lexer.without_layout("#define A\nb") != lexer.without_layout("#define A b")
