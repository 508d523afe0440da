from random import Random

from ultra_asgi._runtime.spool import MEMORY, Spool


def test_a_spool_gives_back_what_it_was_given_in_memory_and_on_disk():
    random, spool, model = Random(1), Spool(), b""
    for _ in range(200):
        size = random.choice([0, 1, 1000, MEMORY // 3])
        if random.random() < 0.55:
            spool.put(data := random.randbytes(size))
            model += data
        elif size:
            assert spool.read(1, size) == model[1 : 1 + size]
            assert spool.take(size) == model[:size]
            model = model[size:]
        assert spool.size == len(model)
    assert b"".join(spool) == model
