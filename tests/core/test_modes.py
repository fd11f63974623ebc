import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tinygrad_edu import Tensor, no_grad

W = Tensor(1.0, requires_grad=True)


def records():
    return (W * 2).requires_grad


def test_one_object_can_be_entered_again_and_again():
    block = no_grad()
    for _ in range(2):
        with block:
            with block:
                assert not records()
            assert not records()
        assert records()


def test_a_marked_generator_is_off_inside_and_leaves_its_caller_alone():
    seen = []

    @no_grad()
    def steps():
        try:
            seen.append((yield records()))
            yield records()
        except KeyError:
            yield records()
        finally:
            seen.append(records())

    generator = steps()
    assert [next(generator), records(), generator.send("sent")] == [False, True, False]
    assert generator.throw(KeyError()) is False
    generator.close()
    assert seen == ["sent", False] and records()
    assert list(steps()) == [False, False]


def test_a_marked_coroutine():
    @no_grad
    async def step():
        await asyncio.sleep(0)
        return records()

    assert asyncio.run(step()) is False


def test_an_error_restores_the_mode():
    with pytest.raises(KeyError), no_grad():
        raise KeyError
    assert records()


def test_threads_lose_none_of_each_others_gradients():
    w = Tensor(np.ones(100_000), requires_grad=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (w * w).sum().backward(), range(400)))
    assert (w.grad == 800).all()
