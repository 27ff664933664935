"""From tokens to text, against the tokenizers library's decoding of the whole."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from warpsmith.errors import BadInput
from warpsmith.serving.messages import Token
from warpsmith.serving.protocol.answer import Answer, Stops
from warpsmith.serving.protocol.vocabulary import Vocabulary, read_vocabulary
from warpsmith.serving.settings import Settings

TEXT = "a b ab aab  é 日本語 🙂\n"


def by_bytes():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=270, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([TEXT], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    tokenizer.add_tokens(["<think> 日"])
    return tokenizer


def sentencepiece():
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))]
    pieces += ["▁", "a", "b", "é", "▁a", "▁▁", "ab"]
    merges = [("▁", "a"), ("▁", "▁"), ("a", "b")]
    return transformers.LlamaTokenizer({piece: n for n, piece in enumerate(pieces)}, merges)


BY_BYTES, SENTENCEPIECE = by_bytes(), sentencepiece()
SIZES = st.integers(1, 5)


def pieces_of(tokenizer, ids, size, stops=(), begins=True):
    answer, pieces = Answer(Vocabulary(tokenizer), Stops(stops), begins), []
    tokens = [Token(each, None, -1.0) for each in ids]
    tokens[-1] = tokens[-1]._replace(finish="length")
    while not (pieces and pieces[-1].finish):
        pieces.append(answer.take(tokens[answer.tokens :][:size]))
    return pieces


def text_of(*arguments, **options):
    return "".join(piece.text for piece in pieces_of(*arguments, **options))


@given(st.lists(st.integers(0, len(BY_BYTES) + 2), min_size=1), SIZES)
def test_any_tokens_of_bytes_read_as_the_library_reads_them(ids, size):
    assert text_of(BY_BYTES, ids, size) == BY_BYTES.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("tokenizer", [BY_BYTES, SENTENCEPIECE])
@given(st.lists(st.sampled_from([*TEXT, "</s>", "<think> 日"]), min_size=1).map("".join), SIZES)
def test_characters_that_span_tokens_and_leading_spaces_are_exact(tokenizer, text, size):
    ids, prompt = (tokenizer.encode(each, add_special_tokens=False) for each in (text, "b"))
    assert text_of(tokenizer, ids, size) == tokenizer.decode(ids, skip_special_tokens=True)
    continued = tokenizer.decode(prompt + ids, skip_special_tokens=True)
    assert "b" + text_of(tokenizer, ids, size, begins=False) == continued


def test_a_stray_byte_spoils_no_character_before_it():
    ids = [3 + byte for byte in (*"日".encode(), 0xFF, *"本".encode()[:2])]
    assert text_of(SENTENCEPIECE, ids, 1) == "日\ufffd\ufffd"


@given(st.text("ab 🙂", min_size=1), st.lists(st.text("ab 🙂", min_size=1, max_size=4)), SIZES)
def test_an_answer_ends_before_its_first_stop_string(text, stops, size):
    ids = BY_BYTES.encode(text)
    seen = (BY_BYTES.decode(ids[: n + 1]) for n in range(len(ids)))
    cuts = next(filter(None, ([so.index(s) for s in stops if s in so] for so in seen)), [])
    expected = text[: min(cuts, default=len(text))]
    pieces = pieces_of(BY_BYTES, ids, size, stops)
    assert "".join(piece.text for piece in pieces) == expected
    assert pieces[-1].finish == ("stop" if cuts else "length")
    scored = [each.token.id for piece in pieces for each in piece.scored]
    assert BY_BYTES.decode(scored).startswith(expected)
    assert not scored or not BY_BYTES.decode(scored[:-1]).startswith(expected)


def test_only_what_may_begin_a_stop_string_is_held_back():
    ids = [BY_BYTES.convert_tokens_to_ids(letter) for letter in "xaabxab"]
    texts = [piece.text for piece in pieces_of(BY_BYTES, ids, 1, ["abc"])]
    assert texts == ["x", "", "a", "", "abx", "", "ab"]


def test_only_random_weights_do_without_a_tokenizer(tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(BadInput, match="Cannot load the tokenizer"):
        read_vocabulary(Settings(model=str(tmp_path)))
    numbers = read_vocabulary(Settings(model=str(tmp_path), random_weights=True))
    assert Answer(numbers, Stops([]), False).take([Token(7), Token(42)]).text == " 7 42"
    with pytest.raises(BadInput, match="token ids"):
        numbers.encode("text", 10, is_chat=False)


def test_a_chat_template_that_is_missing_or_refuses_is_bad_input():
    tokenizer, messages = by_bytes(), [{"role": "system", "content": "a"}]
    with pytest.raises(BadInput, match="no chat template"):
        Vocabulary(tokenizer).render(messages)
    tokenizer.chat_template = "{{ raise_exception('Roles must alternate.') }}"
    with pytest.raises(BadInput, match="Roles must alternate"):
        Vocabulary(tokenizer).render(messages)
