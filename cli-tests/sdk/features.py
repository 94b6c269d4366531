"""Reasoning tool loops, images, embeddings and Azure's paths, through the official SDKs."""

import base64
import json

import anthropic
import openai

PICTURE = base64.b64encode(bytes(300_000)).decode()
SCHEMA = {"type": "object", "properties": {}}
gpt, claude = openai.OpenAI(), anthropic.Anthropic()


def responses_loop():
    request = {
        "model": "smol",
        "tools": [{"type": "function", "name": "look", "parameters": SCHEMA}],
        "reasoning": {"effort": "low"},
        "store": False,
    }
    turns = [{"role": "user", "content": "TOOL"}]
    thought, call = gpt.responses.create(**request, input=turns).output
    turns += [thought, call, {"type": "function_call_output", "call_id": call.call_id, "output": "seen"}]
    return gpt.responses.create(**request, input=turns).output_text


def messages_loop():
    request = {
        "model": "smol",
        "max_tokens": 2000,
        "tools": [{"name": "look", "input_schema": SCHEMA}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    turns = [{"role": "user", "content": "TOOL"}]
    thought, call = claude.messages.create(**request, messages=turns).content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "seen"}
    turns += [{"role": "assistant", "content": [thought, call]}, {"role": "user", "content": [result]}]
    return claude.messages.create(**request, messages=turns).content[0].text


def chat_image(client):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}
    reply = client.chat.completions.create(model="smol", messages=[{"role": "user", "content": [image]}])
    return reply.choices[0].message.content


def messages_image():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    reply = claude.messages.create(
        model="smol", max_tokens=50, messages=[{"role": "user", "content": [image]}]
    )
    return reply.content[0].text


azure = openai.AzureOpenAI(api_key="KEY-3", api_version="2026-01-01")
texts = [responses_loop(), messages_loop(), chat_image(gpt), chat_image(azure), messages_image()]
vector = gpt.embeddings.create(model="vectors", input=["one text"]).data[0].embedding
print(json.dumps({"texts": texts, "vector": vector}))
