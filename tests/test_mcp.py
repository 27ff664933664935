"""`warpsmith mcp`, through the official client."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters

WASTEFUL = "values, order = x.sort(-1)\nreturn values.gather(-1, order.argsort(-1)).tanh()"
QUICK = "def run(x):\n    return x.tanh()\n"


def test_an_outside_agent_is_briefed_judged_and_released(warpsmith, context_file):
    path = str(context_file(WASTEFUL, workloads='[{"rows": 32, "columns": 4096}]'))
    words = ["-m", "warpsmith", "mcp", path, "--device", "cpu"]
    server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))

    async def converse(client):
        async def call(tool, target=path, **arguments):
            result = await client.call_tool(tool, {"target": target, **arguments})
            return result.structured_content or (result.is_error, result.content[0].text)

        assert [tool.name for tool in (await client.list_tools()).tools] == [
            "brief",
            "submit",
            "feedback",
        ]
        is_error, text = await call("brief", "softmax")
        assert (is_error, "was started for" in text) == (True, True)
        is_error, text = await call("brief")
        assert (is_error, "order.argsort" in text, "The floor is" in text) == (False, True, True)

        wrong = await call("submit", source=QUICK.replace("tanh", "sin"))
        assert (wrong["verdict"], wrong["speedup"], wrong["wins"]) == ("incorrect", None, False)
        right = await call("submit", source=QUICK)
        assert (right["verdict"], right["wins"]) == ("correct", True)
        assert "aten::tanh" in right["feedback"]
        assert await call("submit", source=f"{QUICK}# again\n") == right
        assert await call("feedback", name=wrong["name"]) == wrong
        assert (await call("feedback", name="nobody"))[0]
        assert f"{wrong['name']}: incorrect" in (await call("brief"))[1]

    async def connect():
        async with Client(server) as client:
            await converse(client)

    asyncio.run(connect())
    [winner] = json.loads(warpsmith("winners", "--json").stdout)
    assert (winner["name"], winner["candidate"]) == ("mine", "submission_2")
