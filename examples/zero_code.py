"""An application that knows nothing of tracing. Run it under `opentelemetry-instrument`."""

import offline
from openai import OpenAI

client = OpenAI(**offline.client_settings(offline.arguments(__doc__, endpoint=False).live))
history = [{"role": "system", "content": offline.INSTRUCTIONS}]
for question in offline.QUESTIONS:
    history.append({"role": "user", "content": question})
    reply = client.chat.completions.create(model=offline.MODEL, messages=history)
    history.append({"role": "assistant", "content": reply.choices[0].message.content})
    print(history[-1]["content"])
