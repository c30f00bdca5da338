"""Teams of real LangGraph and AutoGen agents, and a way to run one through the proxy."""

import json
import subprocess

from anchorwatch.demo.model.server import ScriptedModel
from support.real import environment_for, write
from support.serving import ANCHORWATCH, serving

PLAN = """
import json, sys

plan = json.loads(sys.argv[1])
prompts, calls = plan["prompts"], dict.fromkeys(plan["prompts"], 0)


def prompt_of(name):
    calls[name] += 1
    lost = plan.get("lost")
    if lost and lost["agent"] == name and calls[name] >= lost["from_call"]:
        return lost["prompt"]
    return prompts[name]
"""

LANGGRAPH = """
from langchain_core.messages import SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph

model, graph, names = ChatOpenAI(model="m", max_retries=0), StateGraph(MessagesState), list(prompts)


def node(name):
    def speak(state):
        prompt = prompt_of(name)
        return {"messages": [model.invoke(([SystemMessage(prompt)] if prompt else []) + state["messages"])]}

    return speak


for name, before in zip(names, [START, *names]):
    graph.add_node(name, node(name))
    graph.add_edge(before, name)
rounds = plan.get("rounds", 1)
graph.add_conditional_edges(names[-1], lambda state: names[0] if calls[names[0]] % rounds else END)
team = graph.compile()
for conversation in plan["conversations"]:
    messages = []
    for task in conversation:
        messages = team.invoke({"messages": [*messages, ("user", task)]}, {"recursion_limit": 1000})["messages"]
"""

AUTOGEN = """
import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import SelectorGroupChat
from autogen_core.models import SystemMessage
from autogen_ext.models.openai import OpenAIChatCompletionClient

traits = dict(vision=False, function_calling=True, json_output=True, structured_output=True, family=plan["family"])


class Member(AssistantAgent):
    def on_messages_stream(self, *args, **kwargs):
        prompt = prompt_of(self.name)
        self._system_messages = [SystemMessage(content=prompt)] if prompt else []
        return super().on_messages_stream(*args, **kwargs)


async def main():
    model = OpenAIChatCompletionClient(model="m", model_info=traits, max_retries=0)
    for conversation in plan["conversations"]:
        members = [Member(name, model, description=f"The {name}.") for name in prompts]
        team = SelectorGroupChat(members, model, max_turns=plan.get("rounds", 1) * len(members))
        for task in conversation:
            await team.run(task=task)


asyncio.run(main())
"""


def run_team(program, path, folder, framework, plan, script, *flags, env=None):
    """Call it inside the namespace. Returns the finished process, the model's requests, the sessions and findings."""
    source = PLAN + {"langgraph": LANGGRAPH, "autogen": AUTOGEN}[framework]
    with (
        ScriptedModel(script) as model,
        serving(folder / "data", "--audit-host", model.host, "--upstream-ca", model.ca_file, *flags, env=env) as serve,
    ):
        team = [program, write(folder / "team.py", source), json.dumps(plan)]
        done = subprocess.run(
            [*ANCHORWATCH, "run", "--data-dir", serve.data_dir, "--", *team],
            env=environment_for(framework, folder / "home", path, model.url),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )
        serve.wait_until_idle(len(model.requests))
        return done, len(model.requests), serve.sessions(), serve.findings()
