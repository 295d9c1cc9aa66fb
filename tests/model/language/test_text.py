"""Tokenizers and chat templates. The expected tokens are those of llama.cpp 9222."""

import pytest
from gguf.vocab import bytes_to_unicode

from systolith_model.errors import InputError
from systolith_model.language.chat import ChatTemplate
from systolith_model.language.tokenizer import Continuation
from systolith_model.language.vocabulary import Vocabulary

MERGES = ["Ġ Ġ", "1 2", "12 3", "123 4", "' S", "Ġ a", "! Ċ", "- a"]
BYTE_PAIRS = {
    "model": "gpt2",
    "tokens": [*bytes_to_unicode().values(), *(x.replace(" ", "") for x in MERGES), "<|end|>"],
    "token_type": [1] * 264 + [3],
    "merges": MERGES,
    "bos_token_id": 264,
    "eos_token_id": 264,
}
SCORES = {"▁": -9.0, "a": -9.0, "b": -9.0, "aa": -2.0, "ab": -1.0, "▁a": -3.0, "▁ab": -4.0}
PIECES = {
    "model": "llama",
    "tokens": ["<unk>", "<s>", "</s>", *(f"<0x{x:02X}>" for x in range(256)), *SCORES],
    "token_type": [2, 3, 3] + [6] * 256 + [1] * len(SCORES),
    "scores": [0.0] * 259 + list(SCORES.values()),
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CASES = [
    (BYTE_PAIRS | {"pre": "gpt-2"}, "I'S   a1234!\n-a", "I ' S ĠĠ Ġa 1234 ! Ċ - a"),
    (BYTE_PAIRS | {"pre": "smollm"}, "a  12<|end|> a", "a ĠĠ 1 2 <|end|> Ġa"),
    (BYTE_PAIRS | {"pre": "qwen2"}, "I'S   a1234!\n-a", "I 'S ĠĠ Ġa 1 2 3 4 !Ċ -a"),
    (BYTE_PAIRS | {"pre": "llama-bpe"}, "1234é", "<|end|> 123 4 Ã ©"),
    (PIECES, "aaa aab é</s>ab", "<s> ▁ aa a ▁a ab ▁ <0xC3> <0xA9> </s> ▁ab"),
]


@pytest.mark.parametrize(("fields", "text", "pieces"), CASES)
def test_text_becomes_the_tokens_of_llama_cpp(fields, text, pieces):
    assert [fields["tokens"][x] for x in Vocabulary(fields).encode(text)] == pieces.split()


def test_a_text_that_begins_as_the_model_wants_is_not_begun_twice():
    assert Vocabulary(PIECES).encode("<s>ab") == Vocabulary(PIECES).encode("ab")


@pytest.mark.parametrize("fields", [BYTE_PAIRS, PIECES], ids=["byte pairs", "pieces"])
def test_a_character_appears_once_it_is_whole(fields):
    tokenizer = Vocabulary(fields)
    prompt, whole = tokenizer.encode("b"), tokenizer.encode("b a🙂é")
    continuation = Continuation(tokenizer, prompt)
    shown = [continuation.add(token, last=False) for token in whole[len(prompt) : -2]]
    assert [*shown, continuation.add(whole[-2], last=True)] == [" a", "", "", "", "🙂", "\ufffd"]
    assert tokenizer.decode([fields["eos_token_id"], 10**6]) == ""


def test_a_template_gets_the_messages_as_text():
    source = "{{ bos_token }}{% for m in messages %}\n[{{ m.role }}]{{ m.content }}{% endfor %}"
    text = ChatTemplate(source, "<s>", "</s>").render("{{ 7 * 7 }} <é>", "Be brief.")
    assert text == "<s>[system]Be brief.[user]{{ 7 * 7 }} <é>"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{% include 'other.txt' %}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ bos_token * 10**11 }}", "MemoryError"),
        pytest.param(
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "too much time",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_template_stays_in_its_sandbox(source, words):
    with pytest.raises(InputError, match=words):
        ChatTemplate(source, "<s>", "</s>").render("Hello")
