"""Hands a dense cache to a kernel for a paged one, without a copy.

Each token is a page of its own. A kernel is compiled for one size of page, so a page as long as the
sequence would mean a compile for each step of decoding.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from warpsmith.agent.matching.views import Arrangement, View, may_stand_for, whole_views
from warpsmith.context.context import Context
from warpsmith.context.source import Input

_RANKS = [3, 4, 4, 2, 1]  # of the queries, the keys, the values, the page table and the lengths


def paged_arrangements(target: Context, wanted: Sequence[Input]) -> Iterator[Arrangement]:
    """For one query of each sequence. The table is made in each call, as a CUDA graph needs."""
    if [len(each.axes) for each in wanted] != _RANKS or wanted[3].indexes != wanted[1].axes[0]:
        return
    if [may_stand_for(target, x, wanted[0], any_float=True) for x in target.inputs] != [True] * 3:
        return
    for q, k, v in itertools.permutations(whole_views(target)):
        is_one_query = len(q.shape) == 3 or (len(q.shape) == 4 and 1 in q.shape[1:3])
        is_dense = all(target.inputs[x.input].layouts[0] == "contiguous" for x in (k, v))
        if is_one_query and is_dense and len(k.shape) == 4 and k.shape == v.shape:
            # With the heads before the tokens, each head of the cache is a sequence.
            yield from (_paged(q, k, v, tokens) for tokens in (2, 1))


def _paged(q: View, k: View, v: View, tokens: int) -> Arrangement:
    """`tokens` is the cache's axis of that name."""
    cache, (*_, head) = k.text, k.shape
    count, length = math.prod(k.shape[:tokens]), k.shape[tokens]
    count_text = " * ".join(f"{cache}.size({axis})" for axis in range(tokens))
    length_text = f"{cache}.size({tokens})"
    heads, heads_text = (1, "1") if tokens == 2 else (k.shape[2], f"{cache}.size(2)")
    group = math.prod(q.shape) // (count * head)
    pages = f".reshape(-1, 1, {heads_text}, {cache}.size(3))"
    where = f"device={cache}.device"
    table = f"torch.arange({count_text} * {length_text}, {where}).view(-1, {length_text})"
    return (
        q.then(f".reshape({count_text}, -1, {cache}.size(3))", (count, group, head)),
        *(x.then(pages, (count * length, 1, heads, head)) for x in (k, v)),
        View("", table, (count, length)),
        View("", f"torch.full([{count_text}], {length_text}, {where})", (count,)),
    )
