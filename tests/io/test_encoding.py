import io

from pb_jax.io.encoding import decode, encode, text_reader


def test_decoded_text_has_no_mark_and_no_stray_bytes():
    assert decode(b"\xef\xbb\xbfH\xc3\xb6he H\xf6he\r\n") == "Höhe H\ufffdhe\n"


def test_a_reader_lets_stray_bytes_through_to_a_copy():
    assert encode(text_reader(io.BytesIO(b"H\xc3\xb6he H\xf6he")).read()) == b"H\xc3\xb6he H\xf6he"
