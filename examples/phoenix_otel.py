"""Add one line to an application that is traced with `phoenix.otel.register()`."""

import offline
from openai import OpenAI
from openinference.instrumentation import using_session
from openinference.instrumentation.openai import OpenAIInstrumentor
from phoenix.otel import register

import freshspan

arguments = offline.arguments(__doc__)

freshspan.instrument()  # The one line. It may also come after register().

with offline.collector(arguments.endpoint) as endpoint:
    provider = register(endpoint=endpoint, project_name="freshspan-example", batch=True, verbose=False)
    OpenAIInstrumentor().instrument(tracer_provider=provider)

    client = OpenAI(**offline.client_settings(arguments.live))
    history = [{"role": "system", "content": offline.INSTRUCTIONS}]
    with using_session("customer-7"):
        for question in offline.QUESTIONS:
            history.append({"role": "user", "content": question})
            reply = client.chat.completions.create(model=offline.MODEL, messages=history)
            history.append({"role": "assistant", "content": reply.choices[0].message.content})
    provider.force_flush()
