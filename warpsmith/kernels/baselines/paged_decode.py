"""Attention of one new token of each sequence over its pages of a shared cache."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Harness, Integers, Tensor


def paged_decode(
    q: torch.Tensor,
    k_pages: torch.Tensor,
    v_pages: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
) -> torch.Tensor:
    k, v = (pages[page_table].flatten(1, 2).transpose(1, 2) for pages in (k_pages, v_pages))
    visible = torch.arange(k.shape[2], device=q.device) < lengths[:, None]
    grouped = q.unflatten(1, (k.shape[1], -1))
    return F.scaled_dot_product_attention(grouped, k, v, visible[:, None, None]).flatten(1, 2)


def one_by_one(
    q: torch.Tensor,
    k_pages: torch.Tensor,
    v_pages: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
) -> torch.Tensor:
    """In fp64, the gathered pages of many long sequences would fill the device."""
    rows = zip(q.split(1), page_table.split(1), lengths.split(1), strict=True)
    return torch.cat([paged_decode(row, k_pages, v_pages, *rest) for row, *rest in rows])


def sequences(sizes: dict[str, int], typical: bool) -> dict[str, torch.Tensor]:
    """Typical lengths are the same in each draw, since the time depends on them."""
    if sizes["heads"] % sizes["kv_heads"]:
        raise ValueError("kv_heads must divide heads")
    batch, slots, page = sizes["batch"], sizes["slots"], sizes["page"]
    capacity = slots * page
    if typical:
        places = torch.arange(batch * slots).view(batch, slots) % sizes["pages"]
        lengths = torch.linspace(capacity, max(1, capacity // 2), batch).long()
        return {"page_table": torch.randperm(sizes["pages"])[places], "lengths": lengths}
    edges = torch.tensor([1, page, page + 1, capacity - 1, capacity]).clamp(1, capacity)
    choices = torch.cat((edges, torch.randint(1, capacity + 1, (batch,))))
    return {"lengths": choices[torch.randperm(len(choices))[:batch]]}


def visible_part(
    q: torch.Tensor,
    k_pages: torch.Tensor,
    v_pages: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
) -> tuple[int, int]:
    tokens = int(lengths.sum())
    cache = min(tokens * k_pages[0, 0].nbytes, k_pages.nbytes)
    return q.nbytes + 2 * cache + page_table.nbytes + lengths.nbytes, 4 * tokens * q[0].numel()


LLAMA = {"heads": 32, "kv_heads": 8, "head": 128, "page": 16}

cache = Tensor("pages", "page", "kv_heads", "head", dtype=torch.bfloat16)
context = Context(
    paged_decode,
    inputs={
        "q": Tensor(
            "batch", "heads", "head", dtype=torch.bfloat16, layouts=("contiguous", "sliced")
        ),
        "k_pages": cache,
        "v_pages": cache,
        "page_table": Tensor("batch", "slots", dtype=torch.int64, values=Integers(0, "pages")),
        "lengths": Tensor("batch", dtype=torch.int64, values=Integers(1, 2**31)),
    },
    workloads=[
        {"batch": 1, "slots": 2048, "pages": 2048, **LLAMA},
        {"batch": 32, "slots": 256, "pages": 8192, **LLAMA},
    ],
    cpu_workloads=[
        {"batch": 2, "slots": 8, "pages": 16, "heads": 4, "kv_heads": 2, "head": 64, "page": 16}
    ],
    fixed=tuple(LLAMA),
    constraints=Constraints(cuda_graph=True),
    harness=Harness(make_inputs=sequences, truth=one_by_one, cost=visible_part),
    hints=(
        "A length is between 1 and slots * page, and sequences may share pages. In the timed calls "
        "the pages are shuffled, and the lengths fall evenly from that most to half of it."
    ),
)
