"""Uses every protocol, streamed and not, through the official SDKs."""

import hashlib
import json
import os
import urllib.request

import anthropic
import openai


def chat(base, prompt, stream):
    client = openai.OpenAI(base_url=base)
    request = {"model": "smol", "max_tokens": 50, "messages": [{"role": "user", "content": prompt}]}
    if not stream:
        return client.chat.completions.create(**request).choices[0].message.content
    chunks = client.chat.completions.create(**request, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def responses(base, prompt, stream):
    client = openai.OpenAI(base_url=base)
    request = {"model": "smol", "max_output_tokens": 50, "input": prompt}
    if not stream:
        return client.responses.create(**request).output_text
    with client.responses.stream(**request) as events:
        return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def messages(base, prompt, stream):
    client = anthropic.Anthropic(base_url=base)
    request = {"model": "smol", "max_tokens": 50, "messages": [{"role": "user", "content": prompt}]}
    if not stream:
        return client.messages.create(**request).content[0].text
    with client.messages.stream(**request) as events:
        return events.get_final_text()


def each(bases, prompt, streams=(False, True)):
    for protocol, base in zip((chat, responses, messages), bases, strict=True):
        for stream in streams:
            try:
                yield protocol(base, prompt, stream)
            except (openai.APIError, anthropic.APIError) as error:
                yield "refusal" if getattr(error, "status_code", None) == 422 else "error"


formation = os.environ["ATTESTOR_FORMATION_URL"]
preparation = [f"{formation}/v1", f"{formation}/v1", formation]
# With no base URL, each SDK reads its own variable.
answer = [None, None, None]
formed = [*each(preparation, "BUSY"), *each(preparation, "CUT")]
state = {"state_sha256": hashlib.sha256(json.dumps(formed).encode()).hexdigest()}
urllib.request.urlopen(f"{formation}/finish", json.dumps(state).encode()).close()
print(
    json.dumps(
        {"formed": formed, "answers": [*each(answer, "BUSY")], "dropped": [*each(answer, "DROP", [True])]}
    )
)
