from nbfilter.text.hashing import hash_tokens


def test_token_hash_is_independent_of_offset():
    hashes, offsets = hash_tokens("one, two  发票 one,".encode())
    assert offsets.tolist() == [0, 3, 5, 10, 17, 20]
    assert hashes[:2].tolist() == hashes[4:].tolist()
    assert len(set(hashes.tolist())) == 4
